//! candle, which allocates its outputs. It pools only unpadded planes, channels first.

use candle_core::{Device, Tensor};

use crate::cases::Result;
use crate::trial::Trial;

pub fn enter(trial: &mut Trial<'_, '_>) -> Result<()> {
    let (case, perm, axis) = (trial.case, trial.perm(), trial.axis());
    let inputs =
        trial.inputs().map(|(shape, values)| Tensor::from_slice(values, shape, &Device::Cpu));
    let inputs = inputs.collect::<candle_core::Result<Vec<_>>>()?;
    let x = &inputs[0];
    let plain = !case.channels_last && case.pads.iter().all(|&pads| pads == (0, 0));
    let run: &dyn Fn() -> candle_core::Result<Tensor> =
        match (case.op.as_str(), &case.kernel[..], &case.strides[..]) {
            ("transpose", ..) => &|| x.permute(&perm[..])?.contiguous(),
            ("mul", ..) => &|| x.broadcast_mul(&inputs[1]),
            ("concat", ..) => &|| Tensor::cat(&inputs, axis)?.contiguous(),
            ("pad", ..) if case.mode.as_deref() == Some("constant") => &|| {
                case.pads.iter().enumerate().try_fold(x.clone(), |x, (axis, &(before, after))| {
                    x.pad_with_zeros(axis, before as usize, after as usize)?.contiguous()
                })
            },
            ("avg_pool", ..) if trial.is_global_pool() => &|| x.flatten_from(2)?.mean(2),
            ("avg_pool", &[k], &[s]) if plain => {
                &move || x.unsqueeze(2)?.avg_pool2d_with_stride((1, k), (1, s))
            }
            ("avg_pool", &[k0, k1], &[s0, s1]) if plain => {
                &move || x.avg_pool2d_with_stride((k0, k1), (s0, s1))
            }
            _ => return Ok(()),
        };
    trial.check(&run()?.flatten_all()?.to_vec1()?)?;
    trial.time(run);
    Ok(())
}
