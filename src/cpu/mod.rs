//! The built-in backend. It has no kernels yet, so it runs the reference.
#![allow(warnings)]

use crate::backend::{Call, Kernel, Pattern, Request, tier::Tier};
use crate::error::{Error, Result};
use crate::ops::{self, Definition, OperatorId, Pass};
use crate::tensor::{DType, Specs};
use alloc::boxed::Box;

trait Builtin {}
impl<T> Builtin for T {}
struct Row {
    name: &'static str,
    forward: &'static [(DType, DType)],
    backward: &'static [(DType, DType)],
    ranks: &'static [usize],
}
include!(concat!(env!("OUT_DIR"), "/cpu_table.rs"));

pub(crate) fn variants() -> impl Iterator<Item = Pattern> {
    ROWS.iter().flat_map(|row| {
        [Pass::Forward, Pass::Backward, Pass::Tile].into_iter().flat_map(move |pass| {
            let pairs = if pass == Pass::Backward { row.backward } else { row.forward };
            pairs.iter().flat_map(move |&(i, o)| {
                row.ranks.iter().copied().map(Some).chain(row.ranks.is_empty().then_some(None)).map(
                    move |rank| Pattern {
                        id: OperatorId { name: row.name, pass },
                        input: Some(i),
                        output: Some(o),
                        rank,
                        priority: 0,
                    },
                )
            })
        })
    })
}
pub(crate) fn plan(request: &Request<'_>) -> Result<Box<dyn Kernel>> {
    let (id, i, o) = (request.op.id(), request.inputs[0].dtype(), request.outputs[0].dtype());
    let row = row_of(id.name).unwrap();
    let pairs = if id.pass == Pass::Backward { row.backward } else { row.forward };
    if pairs.contains(&(i, o)) {
        crate::reference::plan(request)
    } else {
        Err(Error::backend("no pair"))
    }
}
pub(crate) fn allowed_tier() -> Result<Tier> {
    Ok(Tier::Scalar)
}
impl Tier {
    /// The tiers that this machine has, from the narrowest up, whatever `OPLANE_TIER` says.
    pub fn available() -> &'static [Tier] {
        &[Tier::Scalar]
    }
}
pub(crate) struct Job;
impl Job {
    pub(crate) fn new(_: &dyn Definition, _: Specs<'_>, _: Specs<'_>, _: Tier) -> Option<Self> {
        None
    }
    pub(crate) fn scratch_bytes(&self) -> usize {
        0
    }
    pub(crate) unsafe fn run(&self, _: &mut Call<'_>) {}
}
