//! Graphs give their steps' results, fuse what they say, and refuse what they must.

use std::cell::RefCell;

use oplane::{
    AvgPool, Backward, Concat, Context, DType, Gather, Graph, GroupNorm, LayerNorm, MAX_STEPS,
    MaxPool, Mul, Pad, Plan, ReduceMean, Relu, Resize, Result, RmsNorm, RunOptions, Softmax, Spec,
    Split, Tensor, Transpose, Value, View,
};
use proptest::strategy::Strategy;

use crate::allocation::allocated_by;
use crate::cases::{Buffer, GraphCase, Reversed, Verdict};
use crate::property::{for_all, is_full_run, small};
use crate::support::{assert_refused, f32_spec, numbers, tiers};

/// Checks generated graphs. Each of the `words` must be in some of their printed plans.
fn for_graphs(
    count: usize,
    sizes: impl Strategy<Value = usize>,
    words: &[&str],
    check: impl Fn(&GraphCase) -> Verdict<Plan>,
) {
    let unseen = RefCell::new(words.to_vec());
    for_all(("graphs", count), count, sizes, GraphCase::generate, |case| {
        let printed = check(case)?.to_string();
        unseen.borrow_mut().retain(|word| !printed.contains(word));
        Ok(())
    });
    assert!(unseen.borrow().is_empty() || !is_full_run(), "no plan has {unseen:?}");
}

#[test]
fn small_graphs_match_their_steps() {
    let words = [
        "tiles",
        "Norm +",
        "Softmax +",
        "ReduceMean +",
        "backward +",
        "Transpose +",
        "Resize +",
        "Copy whole",
    ];
    for_graphs(1000, small(), &words, GraphCase::check);
}

#[test]
fn graphs_that_fuse_without_a_cap_match_their_steps() {
    for_graphs(80, 50_000..70_000usize, &["fused)"], GraphCase::check);
}

#[test]
fn large_graphs_match_their_steps() {
    for_graphs(6, 250_000..400_000usize, &[], GraphCase::check);
}

#[test]
fn a_graph_allocates_nothing_while_it_runs() {
    for_graphs(400, small(), &["tiles", "fused)"], |case| {
        let plan = case.plan(&Context::builder().executor(Reversed(2)).build()).unwrap();
        let (inputs, mut bytes) = (case.input_buffers(), 0);
        let views: Vec<_> = inputs.iter().map(Buffer::view).collect();
        let outcome =
            case.call(&mut case.output_buffers(), plan.scratch_bytes(), |outputs, options| {
                bytes = allocated_by(|| plan.run_with(&views, outputs, options));
                Ok(())
            });
        // Only shapes up to rank 8 stay off the heap.
        match outcome.is_ok() && (bytes == 0 || case.rank() > 8) {
            true => Ok(plan),
            false => Err(format!("allocated {bytes} bytes\n  {plan}")),
        }
    });
}

fn plan(graph: &Graph, outputs: &[Value<'_>]) -> Result<Plan> {
    let outputs: Result<Vec<_>> = outputs.iter().map(|&value| Ok((value, value.spec()?))).collect();
    graph.plan(&Context::new(), &outputs?)
}

#[track_caller]
fn assert_planned(graph: &Graph, outputs: &[Value<'_>], stages: &str) -> Plan {
    let plan = plan(graph, outputs).unwrap();
    let printed = plan.to_string();
    assert!(
        printed.contains(&format!(", {stages}"))
            && printed.matches("then").count() == stages.matches("then").count(),
        "{printed}"
    );
    plan
}

#[test]
fn pairs_that_become_one_kernel_round_twice() {
    let (shape, graph) = ([100, 771], Graph::new());
    let [x, y] = [(); 2].map(|()| graph.input(f32_spec(&shape)));
    let values = [
        x * y + 0.3,
        (x - 0.3) * y,
        (x + y).relu(),
        (x * 0.7 + 0.3).relu(),
        x * 0.7 + y * 0.3,
        x * y + y * y,
        x - y * 0.3,
        y * 0.3 - x,
        x - y / 0.3,
    ];
    let formulas: [fn(f32, f32) -> f32; 9] = [
        |x, y| x * y + 0.3,
        |x, y| (x - 0.3) * y,
        |x, y| (x + y).max(0.0),
        |x, _| (x * 0.7 + 0.3).max(0.0),
        |x, y| x * 0.7 + y * 0.3,
        |x, y| x * y + y * y,
        |x, y| x - y * 0.3,
        |x, y| y * 0.3 - x,
        |x, y| x - y / 0.3,
    ];
    let wave = |pace: f32| (0..shape[0] * shape[1]).map(move |step| (step as f32 * pace).sin());
    let inputs = [1.0, 0.37].map(|pace| Buffer::holding(DType::F32, &shape, wave(pace)));
    for (value, formula) in values.into_iter().zip(formulas) {
        // A longer run is sure to be fused.
        let (plan, mut output) =
            (plan(&graph, &[-(-value)]).unwrap(), Buffer::blank(DType::F32, &shape));
        assert_eq!(plan.kernel(), "fused-steps");
        plan.run(&inputs.each_ref().map(Buffer::view), &mut [output.view_mut()]).unwrap();
        let expected = wave(1.0).zip(wave(0.37)).map(|(x, y)| f64::from(formula(x, y)));
        assert!(numbers(&output).into_iter().eq(expected), "{plan}");
    }
}

#[test]
fn formulas_that_read_bytes_give_what_a_cast_would() {
    let (shape, graph) = ([100, 771], Graph::new());
    let x = graph.input(Spec::new(DType::U8, shape).unwrap()).cast(DType::F32);
    let values = [x - 0.3, x * 0.3, x / 255.0, x * 0.7 + 0.3, (x - 0.3) * 0.7, x * x];
    let formulas: [fn(f32) -> f32; 6] = [
        |x| x - 0.3,
        |x| x * 0.3,
        |x| x / 255.0,
        |x| x * 0.7 + 0.3,
        |x| (x - 0.3) * 0.7,
        |x| x * x,
    ];
    let bytes = || (0..=u8::MAX).cycle().take(shape[0] * shape[1]);
    let input = Buffer::holding(DType::U8, &shape, bytes());
    for (value, formula) in values.into_iter().zip(formulas) {
        let expected = Vec::from_iter(bytes().map(|x| f64::from(formula(x.into()))));
        for context in tiers() {
            let mut output = Buffer::blank(DType::F32, &shape);
            let plan = graph.plan(&context, &[(-(-value), f32_spec(&shape))]).unwrap();
            assert_eq!(plan.kernel(), "fused-steps");
            plan.run(&[input.view()], &mut [output.view_mut()]).unwrap();
            assert!(numbers(&output) == expected, "{plan}");
        }
    }
}

#[test]
fn formulas_fuse_with_each_other_and_with_rows() {
    let graph = Graph::new();
    let [x, residual, weight] =
        [&[128, 768][..], &[128, 768], &[768]].map(|shape| graph.input(f32_spec(shape)));
    let plan = assert_planned(
        &graph,
        &[(x * x + 1.0).sqrt()],
        "(Mul + Add + Sqrt fused), 0 bytes of scratch",
    );
    assert!(
        plan.to_string().contains(&format!("{} bytes of intermediates saved", 2 * 128 * 768 * 4)),
        "{plan}"
    );

    let total = x + residual;
    let normal = graph.apply(RmsNorm::new([-1]).affine(true, false), &[total, weight]);
    let plan = assert_planned(&graph, &[total, normal], "(Add + RmsNorm fused), 0 bytes");
    assert!(plan.may_overwrite(0, 0) && plan.may_overwrite(1, 1) && !plan.may_overwrite(2, 0));
    assert_planned(
        &graph,
        &[(x * 0.5).then(Softmax::new(-1)).cast(DType::F16)],
        "(Mul + Softmax + Cast fused), 0 bytes",
    );
    assert_planned(
        &graph,
        &[total.then(LayerNorm::new([-1])).gelu()],
        "(Add + LayerNorm + Gelu fused), 0 bytes",
    );

    let mean = (x * x).then(ReduceMean::new([-1]).keep_dims(true));
    assert_planned(
        &graph,
        &[x / (mean + 1e-5).sqrt()],
        "(Mul + ReduceMean + Add + Sqrt + Div fused), 0 bytes",
    );
    let planes = x.reshape([2, 64, 24, 32]).then(GroupNorm::new(8));
    assert_planned(&graph, &[planes.silu()], "(GroupNorm + Silu fused), 0 bytes");

    let specs = [x, weight].map(|value| value.spec().unwrap());
    let grad =
        graph.apply_as(&Backward::new(Relu), &[residual, x * weight], &specs[..1]).unwrap()[0];
    let gradients = graph.apply_as(&Backward::new(Mul), &[grad, x, weight], &specs).unwrap();
    assert_planned(&graph, &gradients, "(Mul + Relu backward + Mul backward fused), 0 bytes");
}

#[test]
fn formulas_fuse_into_moves_and_windows() {
    let graph = Graph::new();
    let [x, bias] = [&[4, 32, 256, 256][..], &[256]].map(|shape| graph.input(f32_spec(shape)));
    let heads = (x + bias).reshape([4, 32, 256, 4, 64]).then(Transpose::new([0, 1, 3, 2, 4]));
    assert_planned(&graph, &[heads], "Add whole, 0 bytes");
    let halves = graph
        .apply_as(&Split::even(-1, 2), &[x + bias], &[(); 2].map(|()| f32_spec(&[4, 32, 256, 128])))
        .unwrap();
    assert_planned(
        &graph,
        &[halves[0].silu() * halves[1]],
        "(Add + Add + Silu + Mul fused), 0 bytes",
    );
    let joined = graph.apply(Concat::new(1), &[x.relu(), x, x.tanh()]);
    assert_planned(&graph, &[joined], "Concat whole, then Relu whole, then Tanh whole, 0 bytes");

    for (last, name) in [
        (
            (x + bias).relu().then(MaxPool::new([2, 2]).strides([2, 2])),
            "(Add + Relu fused) + MaxPool in",
        ),
        (
            x.relu().then(Pad::new([(1, 1); 2]).axes([2, 3])).then(AvgPool::new([3, 3])),
            "Relu + Pad (no copy) + AvgPool in",
        ),
        (
            (x.then(Resize::new([300, 300])) * 2.0).then(Transpose::new([0, 1, 3, 2])),
            "Resize + Mul in",
        ),
    ] {
        assert!(assert_planned(&graph, &[last], name).scratch_bytes() < 2 << 20);
    }
}

#[test]
fn intermediates_reuse_the_memory_of_dead_ones() -> Result<()> {
    let graph = Graph::new();
    let mut value = graph.input(f32_spec(&[16, 16]));
    for _ in 0..100 {
        value = value.tanh() * value.sigmoid() + value;
    }
    assert!(plan(&graph, &[value])?.scratch_bytes() < 7 * 16 * 16 * 4);
    Ok(())
}

/// Runs a plan with one `f32` output.
fn run(plan: &Plan, inputs: &[View<'_>], output: &mut Tensor<f32>) -> Result<()> {
    plan.run_with(
        inputs,
        &mut [output.view_mut().into()],
        RunOptions::new().scratch(&mut vec![0; plan.scratch_bytes()]),
    )
}

#[test]
fn numbers_take_the_dtype_of_the_data() -> Result<()> {
    let (graph, data) = (Graph::new(), View::new(&[1u8, 2, 200], [3])?);
    let x = graph.input(data.spec());
    let y = -(2.0 / x.less(100).r#where(x * 2, 3 - x).dequantize(0.5f32, 0))
        .leaky_relu(0.1)
        .clip(0, 1.5);
    let mut found = Tensor::zeros([3])?;
    run(&plan(&graph, &[y])?, &[data.into()], &mut found)?;
    assert_eq!(found.as_slice(), [-1.5, -1.0, -2.0 / 29.5]);
    assert_refused((x + 256).spec(), "Argument", &["Add", "u8 cannot hold 256"]);
    Ok(())
}

#[test]
fn an_invalid_step_spoils_only_what_follows_from_it() -> Result<()> {
    let (graph, other) = (Graph::new(), Graph::new());
    let (x, y) = (graph.input(f32_spec(&[4])), graph.input(f32_spec(&[3])));
    let into = |value, spec| graph.plan(&Context::new(), &[(value, spec)]);
    assert_refused(
        into((x.relu() + y).exp(), f32_spec(&[4])),
        "Shape",
        &["Graph", "step 1", "Add", "[3]"],
    );
    assert_refused(x.slice(0, 2..5).relu().spec(), "Argument", &["past length 4"]);
    assert_refused(x.reshape([5]).spec(), "Shape", &["5 elements"]);
    assert_refused((x + other.input(f32_spec(&[4]))).spec(), "Argument", &["another graph"]);
    assert_refused(graph.value(1000).spec(), "Argument", &["no value 1000"]);
    assert_refused(graph.apply(Concat::new(0), &[]).spec(), "Argument", &["no inputs"]);
    assert_refused(
        into(x.cast(DType::I32).exp(), Spec::new(DType::I32, [4])?),
        "DType",
        &["step 2", "Exp", "i32 -> i32"],
    );
    assert_refused(into(x, f32_spec(&[3])), "Shape", &["output 0", "[4]"]);
    assert_refused(into(x, Spec::new(DType::F16, [4])?), "DType", &["output 0", "f16"]);
    assert_refused(into(x, Spec::strided(DType::F32, [4], [0])?), "Layout", &["overlap"]);
    assert_refused(plan(&graph, &[]), "Argument", &["no outputs"]);
    let empty = Graph::new();
    assert_refused(plan(&empty, &[empty.scalar(1f32)]), "Argument", &["no inputs"]);
    into(x.relu(), f32_spec(&[4])).map(drop)
}

#[test]
fn steps_past_the_limit_are_refused() {
    let graph = Graph::new();
    let last = (0..MAX_STEPS).fold(graph.input(f32_spec(&[])), |value, _| -value);
    assert!(last.spec().is_ok());
    assert_refused((-last).spec(), "Argument", &[&MAX_STEPS.to_string()]);
}

#[test]
fn a_wild_index_leaves_every_output_as_it_was() -> Result<()> {
    for (len, way) in [(2, "Copy"), (5000, "IndexCheck")] {
        let (graph, table, wild) = (Graph::new(), vec![1f32; len], [0, len as i64]);
        let (table, indices) = (View::new(&table, [len])?, View::new(&wild, [2])?);
        let x = graph.input(table.spec());
        let plan = plan(
            &graph,
            &[x + 1.0, graph.apply(Gather::new(0), &[x, graph.input(indices.spec())])],
        )?;
        let ways = ["Copy", "IndexCheck"].into_iter().filter(|way| plan.to_string().contains(way));
        assert!(ways.eq([way]), "{plan}");
        let (mut first, mut second, mut scratch) =
            (Tensor::<f32>::zeros([len])?, Tensor::<f32>::zeros([2])?, [0; 256]);
        let outputs = &mut [first.view_mut().into(), second.view_mut().into()];
        let outcome = plan.run_with(
            &[table.into(), indices.into()],
            outputs,
            RunOptions::new().scratch(&mut scratch),
        );
        assert_refused(outcome, "Argument", &["Gather", "out of range"]);
        assert!(first.as_slice().iter().chain(second.as_slice()).all(|&value| value == 0.0));
    }
    Ok(())
}

#[test]
fn a_run_in_place_must_be_one_that_the_plan_allows() -> Result<()> {
    let graph = Graph::new();
    let [a, b] = [(); 2].map(|()| graph.input(f32_spec(&[2])));
    let plan = plan(&graph, &[a + b, b * 2.0])?;
    let (mut x, mut y) = (Tensor::new(vec![1f32, 2.0], [2])?, Tensor::new(vec![10f32, 20.0], [2])?);
    let mut run = |pairs| {
        plan.run_with(
            &[],
            &mut [x.view_mut().into(), y.view_mut().into()],
            RunOptions::new().in_place_pairs(pairs),
        )
    };
    assert_refused(run(&[(0, 1), (1, 0)]), "Argument", &["output 0", "input 1"]);
    assert_refused(run(&[(1, 1), (0, 0)]), "Argument", &["in order"]);
    assert_refused(run(&[(0, 0), (1, 2)]), "Argument", &["output 2"]);
    assert_refused(run(&[(1, 1)]), "Argument", &["0 inputs, expected 1"]);
    run(&[(0, 0), (1, 1)])?;
    assert_eq!([x.as_slice(), y.as_slice()], [[11.0, 22.0], [20.0, 40.0]]);
    Ok(())
}

#[test]
fn a_gradient_that_ignores_a_reduction_is_written_once_everywhere() -> Result<()> {
    for (axis, len) in [(0, 10_001), (1, 64)] {
        let (graph, x) = (Graph::new(), Tensor::<f32>::zeros([64, 10_001])?);
        let (mut grad, b) =
            (Tensor::new(vec![3f32; len], [len])?, Tensor::new(vec![2f32; len], [len])?);
        let [dy, rows, right] = [grad.spec(), x.spec(), b.spec()].map(|spec| graph.input(spec));
        let inputs = [dy, rows.then(ReduceMean::new([axis])), right];
        let gradients = graph.apply_as(&Backward::new(Mul), &inputs, &[grad.spec(), b.spec()])?;
        let plan = plan(&graph, &[gradients[0]])?;
        let (mut scratch, mut da) = (vec![0; plan.scratch_bytes()], Tensor::<f32>::zeros([len])?);
        let inputs = [grad.view().into(), x.view().into(), b.view().into()];
        plan.run_with(
            &inputs,
            &mut [da.view_mut().into()],
            RunOptions::new().scratch(&mut scratch),
        )?;
        assert!(da.as_slice().iter().all(|&value| value == 6.0));
        if plan.may_overwrite(0, 0) {
            let options = RunOptions::new().scratch(&mut scratch).in_place_pairs(&[(0, 0)]);
            plan.run_with(
                &[x.view().into(), b.view().into()],
                &mut [grad.view_mut().into()],
                options,
            )?;
            assert_eq!(grad.as_slice(), da.as_slice());
        }
    }
    Ok(())
}
