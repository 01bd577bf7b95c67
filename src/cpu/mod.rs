//! The built-in backend: it turns a validated call into [`Work`] for one of the kernels' engines.

mod binary;
mod job;
mod movement;
mod pad;
mod pool;
mod tier;
mod work;

use alloc::boxed::Box;
use core::any::Any;

#[cfg(feature = "rayon")]
pub(crate) use crate::kernels::loan::Loan;
pub(crate) use job::{Job, Place};
pub(crate) use tier::allowed_tier;
use work::Work;

use crate::backend::{CPU, Kernel, Pair, Pattern, Request, missing_pair};
use crate::error::Result;
use crate::ops::{self, Definition, OperatorId, Pass};
use crate::tensor::{DType, Specs};

/// An operator that the built-in backend runs.
trait Builtin {
    /// Sets the work of a valid call that has some output element. `None` only if it was not valid.
    ///
    /// Work is large, and returning it would cost more than a tiny call's arithmetic.
    fn prepare(&self, task: &job::Task<'_>, work: &mut Work) -> Option<()>;
}

/// What one operator is registered for.
struct Row {
    name: &'static str,
    forward: &'static [(DType, DType)],
    backward: &'static [(DType, DType)],
    /// Empty for any rank.
    ranks: &'static [usize],
}

impl Row {
    #[inline]
    fn pairs(&self, pass: Pass) -> &'static [(DType, DType)] {
        if pass == Pass::Backward { self.backward } else { self.forward }
    }
}

include!(concat!(env!("OUT_DIR"), "/cpu_table.rs"));

/// Every key that the backend is registered under.
pub(crate) fn variants() -> impl Iterator<Item = Pattern> {
    let passes = ROWS
        .iter()
        .flat_map(|row| [Pass::Forward, Pass::Backward, Pass::Tile].map(|pass| (row, pass)));
    passes.flat_map(|(row, pass)| {
        let id = OperatorId { name: row.name, pass };
        row.pairs(pass).iter().flat_map(move |&(input, output)| {
            let ranks =
                row.ranks.iter().copied().map(Some).chain(row.ranks.is_empty().then_some(None));
            ranks.map(move |rank| Pattern {
                id,
                input: Some(input),
                output: Some(output),
                rank,
                priority: 0,
            })
        })
    })
}

pub(crate) fn plan(request: &Request<'_>) -> Result<Box<dyn Kernel>> {
    let (inputs, outputs) = (Specs::Planned(request.inputs), Specs::Planned(request.outputs));
    let mut job = Job::new(request.tier);
    let prepared = job.prepare(&**request.op, inputs, outputs);
    prepared.ok_or_else(|| {
        let id = request.op.id();
        let pairs = row_of(id.name).map_or(&[][..], |row| row.pairs(id.pass)).iter();
        missing_pair(CPU, request, pairs.map(|&(input, output)| Pair(Some(input), Some(output))))
    })?;
    Ok(Box::new(job::Planned::new(job, request)))
}

/// Whether [`plan`] made `kernel`. The backend's name cannot tell, since anyone may register under it.
pub(crate) fn made(kernel: &dyn Kernel) -> bool {
    (kernel as &dyn Any).is::<job::Planned>()
}
