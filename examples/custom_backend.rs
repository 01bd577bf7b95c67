//! Brings a backend from outside the crate, in safe code, and tests its kernel against the
//! reference: `cargo run --example custom_backend`.
//!
//! The backend, "npu", has one kernel: constant padding of i8 matrices, on device 0.
#![forbid(unsafe_code)]

use oplane::backend::{Call, Kernel, Key, Registry, Request};
use oplane::{Context, DType, Error, Forward, Pad, PadMode, Result, Scalar, Spec, Tensor, View};

/// What planning works out once, for every run.
struct PadMatrix {
    top: usize,
    left: usize,
    fill: Scalar,
}

impl PadMatrix {
    /// Gets only valid calls that match its key. An error declines the call, and says why.
    fn plan(op: &Pad, request: &Request<'_>) -> Result<Self> {
        if request.device() != 0 {
            return Err(Error::backend(format!("there is no device {}", request.device())));
        }
        if op.pad_mode() != PadMode::Constant {
            return Err(Error::backend("it only pads with a constant"));
        }
        let amounts = op.amounts(2)?;
        if amounts.iter().any(|&(before, after)| before < 0 || after < 0) {
            return Err(Error::backend("it cannot crop"));
        }
        let fill = op.fill_value().cast(DType::I8)?;
        Ok(Self { top: amounts[0].0 as usize, left: amounts[1].0 as usize, fill })
    }
}

impl Kernel for PadMatrix {
    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        let (input, mut output) = (call.input(0)?, call.output(0)?);
        for row in 0..output.shape()[0] {
            for column in 0..output.shape()[1] {
                // Wrapping sends the padding before the input out of range too.
                let source = [row.wrapping_sub(self.top), column.wrapping_sub(self.left)];
                let inside = source.iter().zip(input.shape()).all(|(index, len)| index < len);
                output
                    .set([row, column], if inside { input.scalar(source)? } else { self.fill })?;
            }
        }
        Ok(())
    }

    fn name(&self) -> &str {
        "pad-matrix"
    }
}

fn main() -> Result<()> {
    let mut registry = Registry::new();
    let key = Key::new::<Pad>().dtypes(DType::I8, DType::I8).rank(2);
    registry.register("npu", key, PadMatrix::plan);
    for entry in registry.entries().filter(|entry| entry.backend() == "npu") {
        println!("registered: {entry:?}");
    }

    let npu = Context::builder().registry(registry).backend("npu");
    let (lenient, strict) = (npu.clone().build(), npu.clone().strict(true).build());
    let constant = Pad::new([(1, 1), (2, 0)]).value(-1);
    let reflect = constant.clone().mode(PadMode::Reflect);
    show("accepted", &lenient, &constant, DType::I8)?;
    show("declined, so it falls back", &lenient, &reflect, DType::I8)?;
    show("declined, in a strict context", &strict, &reflect, DType::I8)?;
    show("another dtype", &strict, &constant, DType::F32)?;
    show("another device", &npu.strict(true).device(1).build(), &constant, DType::I8)?;

    // A strict context cannot pass this test by falling back.
    println!("{} cases match the reference", compare_with_reference(&strict)?);
    Ok(())
}

/// Prints the plan for a 3 x 4 matrix, or the reason why there is none.
fn show(title: &str, context: &Context, op: &Pad, dtype: DType) -> Result<()> {
    let input = Spec::new(dtype, [3, 4])?;
    let output = Spec::new(dtype, &op.output_shapes(&[input.shape()])?[0])?;
    match context.plan(op, &[input], &[output]) {
        Ok(plan) => println!("{title}:\n  {plan}"),
        Err(error) => println!("{title}:\n  error: {error}"),
    }
    Ok(())
}

fn compare_with_reference(context: &Context) -> Result<usize> {
    let values: Vec<i8> = (1..=20).collect();
    let matrix = View::new(&values, [4, 5])?;
    let layouts = [
        matrix.clone().permute([1, 0])?,
        matrix.clone().reverse(1)?,
        matrix.clone().slice(0, 2..2)?,
        matrix,
    ];
    let amounts = [(0, 0), (1, 0), (0, 2), (7, 3)];
    let mut cases = 0;
    for input in &layouts {
        for pads in amounts.iter().flat_map(|&rows| amounts.map(|columns| [rows, columns])) {
            let op = Pad::new(pads).value(-7);
            let run = |context: &Context| -> Result<Tensor<i8>> {
                let mut output = Tensor::zeros(&op.output_shapes(&[input.shape()])?[0])?;
                context.run(&op, &[input.clone().into()], &mut [output.view_mut().into()])?;
                Ok(output)
            };
            assert_eq!(run(context)?, run(&Context::reference())?, "{op:?} on {input:?}");
            cases += 1;
        }
    }
    Ok(cases)
}
