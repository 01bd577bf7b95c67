//! Plans for the calls that a thread repeats, where planning would be a good part of each.

use std::{any::Any, cell::RefCell, collections::VecDeque};

use oplane::{Context, Operator, Output, Plan, RunOptions, Spec, View};

use crate::args::List;
use crate::run::Runnable;

/// The calls that one thread remembers. The one that it has not made for longest makes room for the next.
const MOST_CALLS: usize = 64;

struct Known {
    op: Box<dyn Any>,
    /// The inputs', and then the outputs'.
    specs: Vec<Spec>,
    /// Made when the call comes again, so that shapes that keep changing never pay for one.
    plan: Option<Plan>,
}

/// An operator that needs no scratch memory, and does not run in place.
pub struct Remembered<'a, O>(pub &'a O);

impl<O: Operator + Eq> Remembered<'_, O> {
    fn plan(&self, inputs: &[View<'_>], outputs: &[Output<'_>]) -> Option<Plan> {
        thread_local!(static CALLS: RefCell<VecDeque<Known>> = const { RefCell::new(VecDeque::new()) });
        let specs: List<_> =
            inputs.iter().map(View::spec).chain(outputs.iter().map(Output::spec)).collect();
        let is_it =
            |known: &Known| known.op.downcast_ref() == Some(self.0) && known.specs == specs[..];
        CALLS.with_borrow_mut(|calls| {
            let Some(mut known) =
                calls.iter().position(is_it).and_then(|place| calls.remove(place))
            else {
                let (op, specs) = (Box::new(self.0.clone()), specs.to_vec());
                calls.truncate(MOST_CALLS - 1);
                calls.push_front(Known { op, specs, plan: None });
                return None;
            };
            let (inputs, outputs) = known.specs.split_at(inputs.len());
            // A call that is refused gets its error from the run.
            known.plan = known.plan.or_else(|| Context::new().plan(self.0, inputs, outputs).ok());
            calls.push_front(known);
            calls[0].plan.clone()
        })
    }
}

impl<O: Operator + Eq> Runnable for Remembered<'_, O> {
    fn run(
        &self,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        options: RunOptions<'_>,
    ) -> oplane::Result<()> {
        match self.plan(inputs, outputs) {
            Some(plan) => plan.run_with(inputs, outputs, options),
            None => Context::new().run_with(self.0, inputs, outputs, options),
        }
    }

    fn may_overwrite(&self, _: usize, _: usize) -> bool {
        false
    }
}
