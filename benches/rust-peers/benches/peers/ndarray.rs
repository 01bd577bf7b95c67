//! ndarray, with the rank fixed at compile time, which is its faster form. It has no pad or pooling.

use ndarray::{ArrayView, ArrayViewMut, Axis, Dimension, Ix2, Ix3, Ix4, Ix6, IxDyn, Zip};

use crate::cases::Result;
use crate::trial::Trial;

pub fn enter(trial: &mut Trial<'_, '_>) -> Result<()> {
    match trial.output_shape().len() {
        2 => enter_at_rank::<Ix2>(trial),
        3 => enter_at_rank::<Ix3>(trial),
        4 => enter_at_rank::<Ix4>(trial),
        6 => enter_at_rank::<Ix6>(trial),
        _ => enter_at_rank::<IxDyn>(trial),
    }
}

fn enter_at_rank<D: Dimension>(trial: &mut Trial<'_, '_>) -> Result<()> {
    let rank = trial.output_shape().len();
    // Shorter lists get leading ones, as in broadcasting.
    let dimension = |lens: &[usize]| {
        let mut dimension = D::zeros(rank);
        dimension.slice_mut().copy_from_slice(&[&vec![1; rank - lens.len()], lens].concat());
        dimension
    };
    let inputs =
        trial.inputs().map(|(shape, values)| ArrayView::from_shape(dimension(shape), values));
    let inputs = inputs.collect::<std::result::Result<Vec<_>, _>>()?;
    let (shape, perm) = (dimension(&trial.output_shape()), dimension(&trial.perm()));
    let axis = Axis(trial.axis());
    let run: &dyn Fn(ArrayViewMut<'_, f32, D>) = match trial.case.op.as_str() {
        "transpose" => &|mut output| output.assign(&inputs[0].view().permuted_axes(perm.clone())),
        "mul" => &|output| {
            let operands = Zip::from(output).and_broadcast(&inputs[0]).and_broadcast(&inputs[1]);
            operands.for_each(|y, a, b| *y = a * b);
        },
        // `concatenate` would choose its own layout, with the joined axis outermost.
        "concat" => &|mut rest| {
            for input in &inputs {
                let mut part;
                (part, rest) = rest.split_at(axis, input.len_of(axis));
                part.assign(input);
            }
        },
        _ => return Ok(()),
    };
    trial.time_into(|output| {
        run(ArrayViewMut::from_shape(shape.clone(), output)?);
        Ok(())
    })
}
