//! Every call fits the promised stack. Too little ends the whole test program.

use std::iter::repeat;
use std::thread::{Builder, scope};

use oplane::{
    AvgPool, Backward, Cast, Chain, Context, DType, Div, Executor, IndexOrder, MaxPool, Pad,
    PadMode, Result, RunOptions, Spec, Step,
};

use crate::cases::{Buffer, Case, ChainCase, Choices, GraphCase, Layout, Verdict};
use crate::differential::moving;
use crate::property::{distinct_forms, for_all, for_cases};
use crate::support::{numbers, run, run_into};

const STACK_BYTES: usize = if cfg!(optimised) { 96 << 10 } else { 1536 << 10 };

pub fn on_small_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    scope(|scope| {
        Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).unwrap().join().unwrap()
    })
}

/// The calling thread works under the frames that share the job out, and the others on small stacks.
struct SmallWorkers;

impl Executor for SmallWorkers {
    fn threads(&self) -> usize {
        3
    }

    fn execute(&self, _: usize, work: &(dyn Fn(usize) + Sync)) {
        scope(|scope| {
            Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || work(1)).unwrap();
            work(0);
        });
    }
}

pub fn threaded() -> Context {
    Context::builder().executor(SmallWorkers).build()
}

fn plans_and_runs(case: &Case) -> Verdict {
    let (inputs, context) = (case.input_buffers(), threaded());
    let plan = on_small_stack(|| case.plan(&context)).unwrap();
    let outputs = case.call(&inputs, plan.scratch_bytes(), |inputs, outputs, options| {
        on_small_stack(|| match case.seed % 2 {
            0 => plan.run_with(inputs, outputs, options),
            _ => case.op.run(&context, inputs, outputs, options),
        })
    });
    outputs.map(drop).map_err(|error| error.to_string())
}

#[test]
fn every_variant_fits_the_promised_stack() {
    distinct_forms().for_each(|form| for_cases(form, 1, 10_000..20_000usize, plans_and_runs));
}

#[test]
fn workers_fit_too() {
    let forms: Vec<_> = distinct_forms().collect();
    for forms in forms.chunk_by(|a, b| (a.0.operator, a.0.pass) == (b.0.operator, b.0.pass)) {
        let generate = |choices: &mut Choices<'_>, bytes| moving(choices, forms, bytes);
        let shares_engine = forms[0].0.elementwise().is_some()
            && !matches!(forms[0].0.operator, "Mul" | "Div" | "Pow" | "Gelu");
        for_all(
            forms[0],
            if shares_engine { 0 } else { 2 },
            1usize << 20..2 << 20,
            generate,
            plans_and_runs,
        );
    }
}

#[test]
fn chains_fit_too() {
    for (count, sizes) in [(150, 100..20_000usize), (6, 300_000..400_000)] {
        for_all(("stack", count), count, sizes, ChainCase::generate, |case| {
            let (inputs, context) = (case.input_buffers(), threaded());
            let plan = on_small_stack(|| case.plan(&context)).unwrap();
            let output = case.call(&inputs, plan.scratch_bytes(), |inputs, outputs, options| {
                on_small_stack(|| plan.run_with(inputs, outputs, options))
            });
            output.map(drop).map_err(|error| error.to_string())
        });
    }
}

#[test]
fn graphs_fit_too() {
    for (count, sizes) in [(150, 100..70_000usize), (6, 300_000..400_000)] {
        for_all(("stack", count), count, sizes, GraphCase::generate, |case| {
            let (inputs, context) = (case.input_buffers(), threaded());
            let plan = on_small_stack(|| case.plan(&context)).unwrap();
            let views: Vec<_> = inputs.iter().map(Buffer::view).collect();
            let outcome =
                case.call(&mut case.output_buffers(), plan.scratch_bytes(), |outputs, options| {
                    on_small_stack(|| plan.run_with(&views, outputs, options))
                });
            outcome.map_err(|error| error.to_string())
        });
    }
}

/// Ones, in column-major order if `is_transposed`.
fn ones(dtype: DType, shape: &[usize], is_transposed: bool) -> Buffer {
    let mut buffer = Buffer::holding(dtype, shape, repeat(1u8));
    if is_transposed {
        let strides = shape
            .iter()
            .scan(1, |stride, &len| Some(std::mem::replace(stride, *stride * len as isize)));
        let spec = Spec::strided(dtype, shape, Vec::from_iter(strides)).unwrap();
        buffer.layout = Layout { spec, ..buffer.layout.clone() };
    }
    buffer
}

/// Each operand is staged and converted, in blocks of two shapes and of the most axes, on threads.
#[test]
fn the_most_demanding_gradients_fit() {
    for twos in [9, 10] {
        let [shape, row] = [601, 1].map(|rows| [vec![rows], vec![2; twos]].concat());
        let inputs = [(&shape, false), (&shape, true), (&row, true)];
        let inputs = inputs.map(|(shape, is_transposed)| ones(DType::F16, shape, is_transposed));
        let mut outputs = [&shape, &row].map(|shape| ones(DType::F16, shape, true));
        let options = RunOptions::new().accumulate(true);
        on_small_stack(|| {
            run_into(&threaded(), &Backward::new(Div), &inputs, &mut outputs, options)
        })
        .unwrap();
        assert!(numbers(&outputs[0]).into_iter().all(|sum| sum == 2.0));
        assert!(numbers(&outputs[1]).into_iter().all(|sum| sum == -600.0));
    }
    let pad = Backward::new(Pad::new([(40, 40); 2]).mode(PadMode::Edge));
    let (dy, mut dx) = ([ones(DType::F16, &[90, 90], true)], [ones(DType::F16, &[10, 10], false)]);
    on_small_stack(|| {
        run_into(&threaded(), &pad, &dy, &mut dx, RunOptions::new().accumulate(true))
    })
    .unwrap();
    assert_eq!(numbers(&dx[0])[..2], [1.0 + 41.0 * 41.0, 1.0 + 41.0]);
}

#[test]
fn many_padded_axes_fit() {
    let (pad, x) =
        (Pad::new([(1, 0); 18]).mode(PadMode::Wrap), [ones(DType::BF16, &[1; 18], false)]);
    let y = on_small_stack(|| run(&Context::new(), &pad, &x, &[[2; 18]]));
    let dx = on_small_stack(|| run(&Context::new(), &Backward::new(pad), &y, &[[1; 18]]));
    assert_eq!(numbers(&dx[0]), [f64::from(1 << 18)]);
}

#[test]
fn windows_that_are_folded_in_the_output_fit() {
    let cases: [(&[usize], usize); 3] = [(&[330, 330], 301), (&[60, 50, 40], 11), (&[18; 4], 7)];
    for (lens, taps) in cases {
        let (rank, shape) = (lens.len(), [&[1, 1], lens].concat());
        let op = AvgPool::new(vec![taps; rank]).pads(vec![(taps / 2, taps / 2); rank]);
        let x = [ones(DType::F32, &shape, true)];
        let y = on_small_stack(|| run(&threaded(), &op, &x, &[&shape]));
        assert!(numbers(&y[0]).into_iter().all(|mean| (mean - 1.0).abs() < 1e-5));
        let max = MaxPool::new(vec![taps; rank]).pads(vec![(taps / 2, taps / 2); rank]);
        let (max, mut found) = (
            max.indices(IndexOrder::RowMajor),
            [DType::F32, DType::I64].map(|dtype| Buffer::blank(dtype, &shape)),
        );
        on_small_stack(|| run_into(&threaded(), &max, &x, &mut found, RunOptions::new())).unwrap();
        assert_eq!(numbers(&found[1])[..2], [0.0; 2]);
        let dx = on_small_stack(|| run(&threaded(), &Backward::new(op), &x, &[&shape]));
        assert!(
            (numbers(&dx[0]).iter().sum::<f64>() / x[0].layout.spec.len() as f64 - 1.0).abs()
                < 1e-5
        );
    }
}

/// Planning a box recurses for each long axis, under a chain's frames.
#[test]
fn long_windows_on_four_axes_fit_in_a_tile() -> Result<()> {
    let x = ones(DType::F16, &[1, 2, 14, 14, 14, 14], false);
    let pool = MaxPool::new([13; 4]).pads([(6, 6); 4]);
    let chain =
        Chain::new(x.layout.spec.clone()).then(Step::new(Cast).dtype(DType::F32)).then(pool);
    let mut y = Buffer::blank(DType::F32, x.layout.spec.shape());
    let cap = 4 * 14usize.pow(4) + (8 << 10);
    let plan = chain.max_scratch_bytes(cap).plan(&Context::new(), y.layout.spec.clone())?;
    assert_eq!(plan.kernel(), "tiled-steps");
    let mut scratch = vec![0; plan.scratch_bytes()];
    let (inputs, mut outputs) = ([x.view()], [y.view_mut()]);
    on_small_stack(|| {
        plan.run_with(&inputs, &mut outputs, RunOptions::new().scratch(&mut scratch))
    })?;
    assert!(numbers(&y).into_iter().all(|maximum| maximum == 1.0));
    Ok(())
}
