//! Brings an operator from outside the crate, in safe code, and runs it among built-in ones:
//! `cargo run --example custom_operator`.
//!
//! The operator is a running sum along the last axis of a matrix.
#![forbid(unsafe_code)]

use oplane::backend::{CPU, Call, Kernel, Key, Registry};
use oplane::{
    AnyOperator, Backward, Chain, Context, Custom, DType, Error, Forward, Pad, Region, Result,
    Role, RunOptions, Saved, Signature, Tensor, Transpose, View,
};

#[derive(Clone, Debug)]
struct CumSum;

impl Custom for CumSum {
    const SIGNATURE: Signature =
        Signature::new("CumSum", &[Role::Data], &[Role::Data]).gradient(Saved::Nothing);

    fn infer_shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        match inputs[0] {
            shape @ [_, _] => Ok(vec![shape.to_vec()]),
            shape => Err(Error::shape(format!("the input has shape {shape:?}, expected a matrix"))),
        }
    }

    /// A sum depends on its row, up to its own column.
    fn infer_fields(&self, _: &[&[usize]], _: usize, region: &Region) -> Result<Vec<Region>> {
        let (first, size) = (region.first(), region.size());
        Ok(vec![Region::new([first[0], 0], [size[0], first[1] + size[1]])?])
    }
}

/// The gradient is a running sum too, from the other end.
struct RunningSum {
    is_reversed: bool,
}

impl Kernel for RunningSum {
    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        let accumulates = call.accumulates();
        let (mut x, mut y) = (call.input(0)?.typed::<f32>()?, call.output(0)?.typed::<f32>()?);
        if self.is_reversed {
            (x, y) = (x.reverse(1)?, y.reverse(1)?);
        }
        for row in 0..x.shape()[0] {
            let mut total = 0.0;
            for column in 0..x.shape()[1] {
                total += x.get([row, column])?;
                let before = if accumulates { y.get([row, column])? } else { 0.0 };
                y.set([row, column], before + total)?;
            }
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let mut registry = Registry::new();
    let (forward, backward) = (Key::new::<CumSum>(), Key::new::<Backward<CumSum>>());
    registry.register(CPU, forward.dtypes(DType::F32, DType::F32), |_, _| {
        Ok(RunningSum { is_reversed: false })
    });
    registry.register(CPU, backward.dtypes(DType::F32, DType::F32), |_, _| {
        Ok(RunningSum { is_reversed: true })
    });
    let context = Context::builder().registry(registry).build();

    // A host's list of nodes, each of another type.
    let nodes = [
        AnyOperator::new(Pad::new([(0, 0), (1, 0)])),
        AnyOperator::new(CumSum),
        AnyOperator::new(Transpose::reversed()),
    ];
    let x = View::new(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
    let mut y = Tensor::<f32>::zeros([3, 2])?;
    let plan =
        nodes.iter().cloned().fold(Chain::new(x.spec()), Chain::then).plan(&context, y.spec())?;
    let mut scratch = vec![0; plan.scratch_bytes()];
    plan.run_with(
        &[x.clone().into()],
        &mut [y.view_mut().into()],
        RunOptions::new().scratch(&mut scratch),
    )?;
    println!("{plan}\n  y = {:?}", y.as_slice());
    assert_eq!(y.as_slice(), [0.0, 0.0, 1.0, 3.0, 3.0, 7.0]);

    let mut dx = Tensor::<f32>::zeros([2, 2])?;
    context.run(&Backward::new(nodes[1].clone()), &[x.into()], &mut [dx.view_mut().into()])?;
    println!("its gradient\n  dx = {:?}", dx.as_slice());
    assert_eq!(dx.as_slice(), [3.0, 2.0, 7.0, 4.0]);

    println!("a bad call\n  error: {}", CumSum.output_shapes(&[&[5]]).unwrap_err());
    Ok(())
}
