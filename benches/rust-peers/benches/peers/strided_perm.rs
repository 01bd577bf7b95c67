//! strided-perm, which only transposes.

use strided_view::{StridedView, StridedViewMut, row_major_strides};
use threadteam::Exec;

use crate::cases::Result;
use crate::trial::Trial;

pub fn enter(trial: &mut Trial<'_, '_>) -> Result<()> {
    let Some((shape, values)) = trial.inputs().next().filter(|_| trial.case.op == "transpose")
    else {
        return Ok(());
    };
    let source = StridedView::new(values, shape, &row_major_strides(shape), 0)?;
    let (source, shape) = (source.permute(&trial.perm())?, trial.output_shape());
    let strides = row_major_strides(&shape);
    trial.time_into(|output| {
        let mut target = StridedViewMut::new(output, &shape, &strides, 0)?;
        Ok(strided_perm::copy_into(&mut target, &source, Exec::serial())?)
    })
}
