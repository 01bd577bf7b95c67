//! Operators of another crate, and operators whose type is a run-time value.

use oplane::backend::{CPU, Call, Kernel, Key, Registry};
use oplane::{
    AnyOperator, Backward, Chain, Context, Custom, DType, Error, Forward, Mul, Pad, Region, Result,
    Role, Saved, Signature, Spec, Step, Tensor, Tile, View,
};

use crate::support::{assert_refused, f32_spec};

/// `x` where `keep` is true, and zero elsewhere.
#[derive(Clone, Debug, PartialEq)]
struct Mask {
    /// Added to each field, to make it wrong.
    slip: usize,
}

impl Custom for Mask {
    const SIGNATURE: Signature =
        Signature::new("Mask", &[Role::Condition, Role::Data], &[Role::Data])
            .gradient(Saved::Inputs);

    fn infer_shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        match inputs {
            [[keep], [x]] if keep == x => Ok(vec![vec![*x]]),
            _ => Err(Error::shape("expected two vectors of one length")),
        }
    }

    fn infer_fields(&self, _: &[&[usize]], _: usize, region: &Region) -> Result<Vec<Region>> {
        Ok(vec![Region::new([region.first()[0] + self.slip], region.size())?; 2])
    }
}

/// Masks the input with the given number by another.
struct Masking([usize; 2]);

impl Kernel for Masking {
    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        let (keep, x) =
            (call.input(self.0[0])?.typed::<bool>()?, call.input(self.0[1])?.typed::<f32>()?);
        let mut y = call.output(0)?;
        (0..x.shape()[0])
            .try_for_each(|i| y.set([i], if keep.get([i])? { x.get([i])? } else { 0.0 }))
    }
}

const MASK: Mask = Mask { slip: 0 };

fn context() -> Context {
    let mut registry = Registry::new();
    registry.register(CPU, Key::new::<Mask>().input(DType::F32), |_, _| Ok(Masking([0, 1])));
    registry.register(CPU, Key::new::<Tile<Mask>>(), |_, _| Ok(Masking([0, 1])));
    registry.register(CPU, Key::new::<Backward<Mask>>(), |op, _| {
        assert!(op.has_gradient_of(1) && !op.has_gradient_of(0));
        Ok(Masking([1, 0]))
    });
    Context::builder().registry(registry).build()
}

fn run(op: &impl oplane::Operator, inputs: &[View<'_>], len: usize) -> Result<Vec<f32>> {
    let mut y = Tensor::<f32>::zeros([len])?;
    context().run(op, inputs, &mut [y.view_mut().into()])?;
    Ok(y.into_vec())
}

fn keep_and_x() -> [View<'static>; 2] {
    [
        View::new(&[true, false, true], [3]).unwrap().into(),
        View::new(&[1.0f32, 2.0, 3.0], [3]).unwrap().into(),
    ]
}

#[test]
fn every_pass_finds_its_kernel_whether_the_type_is_known_or_not() -> Result<()> {
    fn check(op: impl Forward) -> Result<()> {
        let [keep, x] = keep_and_x();
        assert_eq!(run(&op, &[keep.clone(), x.clone()], 3)?, [1.0, 0.0, 3.0]);
        assert_eq!(
            run(&Backward::new(op.clone()), &[x.clone().reverse(0)?, keep.clone(), x.clone()], 3)?,
            [3.0, 0.0, 1.0]
        );
        let tile = Tile::new(op, &[&[3], &[3]], 0, Region::new([1], [2])?)?;
        assert_eq!(
            run(&tile, &[keep.region(&tile.fields()[0])?, x.region(&tile.fields()[1])?], 2)?,
            [0.0, 3.0]
        );
        Ok(())
    }
    check(MASK).and(check(AnyOperator::new(MASK)))
}

#[test]
fn it_runs_in_a_chain_between_built_in_operators() -> Result<()> {
    let [keep, x] = keep_and_x();
    let chain = Chain::new(x.spec())
        .then(Step::new(Mul).side_inputs([x.spec()]))
        .then(Step::new(MASK).side_inputs([keep.spec()]).position(1))
        .then(AnyOperator::new(Pad::new([(1, 0)])));
    let mut y = Tensor::<f32>::zeros([4])?;
    let plan = chain.plan(&context(), y.spec())?;
    let mut scratch = vec![0; plan.scratch_bytes()];
    plan.run_with(
        &[x.clone(), x, keep],
        &mut [y.view_mut().into()],
        oplane::RunOptions::new().scratch(&mut scratch),
    )?;
    assert_eq!(y.as_slice(), [0.0, 1.0, 0.0, 9.0]);
    Ok(())
}

#[test]
fn calls_are_validated_by_the_signature_and_the_shapes() -> Result<()> {
    let (keep, x, double) =
        (Spec::new(DType::Bool, [3])?, f32_spec(&[3]), Spec::new(DType::F64, [3])?);
    let plan = |inputs: &[&Spec], output: &Spec| {
        context().plan(
            &MASK,
            &Vec::from_iter(inputs.iter().copied().cloned()),
            std::slice::from_ref(output),
        )
    };
    assert_refused(plan(&[&x], &x), "Argument", &["Mask", "found 1 inputs, expected 2"]);
    assert_refused(plan(&[&x, &x], &x), "DType", &["input 0 is f32, expected bool"]);
    assert_refused(plan(&[&keep, &f32_spec(&[4])], &x), "Shape", &["Mask", "one length"]);
    assert_refused(plan(&[&keep, &x], &f32_spec(&[4])), "Shape", &["output 0"]);
    assert_refused(plan(&[&keep, &double], &double), "DType", &["f64 -> f64", "f32 -> any"]);
    let (inputs, outputs) = ([keep.clone(), x.clone()], [x.clone()]);
    assert_refused(Context::new().plan(&MASK, &inputs, &outputs), "DType", &["it has none"]);
    let of_condition = Backward::new(MASK).with_respect_to([0]);
    assert_refused(
        context().plan(&of_condition, &[x.clone(), keep, x], &outputs),
        "Argument",
        &["data"],
    );
    assert_refused(
        Tile::new(Mask { slip: 2 }, &[&[3], &[3]], 0, Region::new([1], [2])?),
        "Argument",
        &["Mask"],
    );
    Ok(())
}

#[test]
fn a_built_in_operators_name_reaches_no_built_in_kernel() {
    #[derive(Clone, Debug)]
    struct Impostor;

    impl Custom for Impostor {
        const SIGNATURE: Signature = Signature::new("Cast", &[Role::Data], &[Role::Data]);

        fn infer_shapes(&self, _: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
            Ok(vec![vec![1000]])
        }
    }

    let (x, y) = ([f32_spec(&[1])], [f32_spec(&[1000])]);
    for context in [Context::new(), context(), Context::reference()] {
        assert!(context.plan(&Impostor, &x, &y).is_err());
        assert_refused(
            context.plan(&Backward::new(Impostor), &y, &x),
            "Argument",
            &["no gradient"],
        );
    }
}

#[test]
fn an_erased_operator_tells_what_it_is() {
    let op = AnyOperator::new(AnyOperator::new(MASK));
    assert_eq!(
        (op.signature().name(), op.downcast_ref(), op.downcast_ref::<Mul>()),
        ("Mask", Some(&MASK), None)
    );
}
