//! rten's operators, which take each output from a pool that gets it back.

use rten::BufferPool;
use rten::ops::{self, PadMode, Padding};
use rten_tensor::prelude::*;
use rten_tensor::{NdTensor, Tensor, TensorView};

use crate::cases::Result;
use crate::trial::Trial;

pub fn enter(trial: &mut Trial<'_, '_>) -> Result<()> {
    let (case, pool, perm) = (trial.case, &BufferPool::new(), trial.perm());
    let inputs = trial.inputs().map(|(shape, values)| TensorView::from_data(shape, values));
    let inputs: Vec<_> = inputs.collect();
    let x = || inputs[0].clone();
    let (before, after): (Vec<_>, Vec<_>) = case.pads.iter().copied().unzip();
    let pads = [before, after].concat();
    let amounts = NdTensor::from_fn([pads.len()], |[index]| pads[index] as i32);
    let padding = Padding::Fixed(pads.iter().map(|&pad| pad as usize).collect());
    let mode = match case.mode.as_deref() {
        Some("edge") => PadMode::Edge,
        Some("reflect") => PadMode::Reflect,
        Some("wrap") => PadMode::Wrap,
        _ => PadMode::Constant,
    };
    let run: &dyn Fn() -> std::result::Result<Tensor, _> = match case.op.as_str() {
        "transpose" => &|| {
            let permuted = inputs[0].permuted(&perm);
            Ok(Tensor::uninit_in(pool, permuted.shape()).init_from(&permuted))
        },
        "mul" => &|| ops::mul(pool, x(), inputs[1].clone()),
        "concat" => &|| ops::concat(pool, &inputs, case.axis.unwrap_or_default()),
        "pad" => &|| ops::pad(pool, x(), &amounts.view(), mode, 0.0),
        "avg_pool" if trial.is_global_pool() => &|| ops::global_average_pool(pool, x()),
        "avg_pool" if !case.channels_last => &|| {
            let (padding, counts, floor) =
                (padding.clone(), case.count_include_pad, <_>::default());
            ops::average_pool(pool, x(), &case.kernel, &case.strides, padding, counts, floor)
        },
        _ => return Ok(()),
    };
    match run() {
        Ok(answer) => {
            trial.check(answer.data().ok_or("the answer is not contiguous")?)?;
            trial.time(|| run().map(|output| pool.add(output.into_data())));
        }
        Err(reason) => println!("{}: rten cannot run it: {reason}", case.id()),
    }
    Ok(())
}
