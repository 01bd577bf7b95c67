//! The table of candidate kernels, and the search for the best one.

use alloc::string::{String, ToString};
use alloc::{boxed::Box, collections::BTreeMap, format, sync::Arc, vec::Vec};
use core::{any::Any, fmt};

use super::{Kernel, Key, Pattern, Request};
use crate::error::{Error, Result, error};
use crate::ops::{Operator, OperatorId, Pass};
use crate::tensor::DType;

type Planner = dyn Fn(&Request<'_>) -> Result<Box<dyn Kernel>> + Send + Sync;

/// Candidate kernels by backend name, operator, pass, dtype pair and rank.
///
/// A registry is a plain value: give it to a [`Context`](crate::Context) to use it.
#[derive(Clone, Debug)]
pub struct Registry {
    /// Each list is in the order in which candidates are tried.
    entries: BTreeMap<OperatorId, Vec<Entry>>,
}

/// One registered candidate.
#[derive(Clone)]
pub struct Entry {
    backend: Arc<str>,
    pattern: Pattern,
    planner: Arc<Planner>,
}

/// Why a backend gave no kernel.
pub(crate) struct Miss {
    pub(crate) error: Error,
    /// Whether any candidate matched, only to decline.
    pub(crate) declined: bool,
}

impl Registry {
    pub(crate) fn empty() -> Self {
        Self { entries: BTreeMap::new() }
    }

    /// Adds a candidate to `backend`. When a validated call matches `key`, `planner` makes its
    /// kernel, or declines with an error (see [`Error::backend`]) so that the next one is tried.
    pub fn register<O: Operator, K: Kernel>(
        &mut self,
        backend: &str,
        key: Key<O>,
        planner: impl Fn(&O, &Request<'_>) -> Result<K> + Send + Sync + 'static,
    ) {
        self.register_all(backend, [key.pattern], move |request| {
            let op = (&**request.op as &dyn Any).downcast_ref();
            Ok(Box::new(planner(op.ok_or_else(|| Error::backend("another operator"))?, request)?))
        });
    }

    pub(crate) fn register_all(
        &mut self,
        backend: &str,
        patterns: impl IntoIterator<Item = Pattern>,
        planner: impl Fn(&Request<'_>) -> Result<Box<dyn Kernel>> + Send + Sync + 'static,
    ) {
        let (backend, planner): (Arc<str>, Arc<Planner>) = (backend.into(), Arc::new(planner));
        for pattern in patterns {
            let list = self.entries.entry(pattern.id).or_default();
            let place =
                list.partition_point(|entry| entry.pattern.precedence() > pattern.precedence());
            list.insert(
                place,
                Entry { backend: backend.clone(), pattern, planner: planner.clone() },
            );
        }
    }

    /// Everything that is registered. Each operator's candidates come in the order they are tried.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().flatten()
    }

    /// The kernel of the first of `backend`'s matching candidates that accepts.
    pub(crate) fn plan(
        &self,
        backend: &str,
        request: &Request<'_>,
    ) -> Result<Box<dyn Kernel>, Miss> {
        let (id, input, output) = (request.op.id(), &request.inputs[0], &request.outputs[0]);
        let rank = request.op.rules().key_rank(input.rank().max(output.rank()));
        let (input, output) = (input.dtype(), output.dtype());
        let own = || self.entries.get(&id).into_iter().flatten().filter(|e| *e.backend == *backend);
        let mut reasons = Vec::new();
        for entry in own().filter(|entry| entry.pattern.matches(input, output, rank)) {
            match (entry.planner)(request) {
                Ok(kernel) => return Ok(kernel),
                Err(reason) => reasons.push(reason.to_string()),
            }
        }
        let declined = !reasons.is_empty();
        let error = if declined {
            error!(Backend, "backend {backend:?} declined: {}", reasons.join("; "))
        } else if own()
            .any(|entry| Pattern { rank: None, ..entry.pattern }.matches(input, output, 0))
        {
            error!(
                Backend,
                "backend {backend:?} has no kernel for {input} -> {output} at rank {rank}"
            )
        } else {
            let mut pairs: Vec<_> = own().map(|e| (e.pattern.input, e.pattern.output)).collect();
            pairs.sort_unstable();
            pairs.dedup();
            let pairs: Vec<_> = pairs.into_iter().map(pair_name).collect();
            let pairs = if pairs.is_empty() { "none".into() } else { pairs.join(", ") };
            error!(
                DType,
                "backend {backend:?} has no kernel for {input} -> {output}; it has {pairs}"
            )
        };
        Err(Miss { error, declined })
    }
}

fn pair_name((input, output): (Option<DType>, Option<DType>)) -> String {
    let name = |dtype: Option<DType>| dtype.map_or("any".into(), |dtype| dtype.to_string());
    format!("{} -> {}", name(input), name(output))
}

impl Entry {
    /// The backend that the candidate belongs to.
    pub fn backend(&self) -> &str {
        &self.backend
    }

    /// The operator's [name](Operator::NAME).
    pub fn operator(&self) -> &'static str {
        self.pattern.id.name
    }

    /// Which computation of the operator the candidate does.
    pub fn pass(&self) -> Pass {
        self.pattern.id.pass
    }

    /// The inputs' dtype, or `None` for any.
    pub fn input(&self) -> Option<DType> {
        self.pattern.input
    }

    /// The first output's dtype, or `None` for any.
    pub fn output(&self) -> Option<DType> {
        self.pattern.output
    }

    /// The [rank](Key::rank), or `None` for any.
    pub fn rank(&self) -> Option<usize> {
        self.pattern.rank
    }

    /// The [priority](Key::priority).
    pub fn priority(&self) -> i32 {
        self.pattern.priority
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Pattern { id, input, output, rank, priority } = self.pattern;
        let rank = rank.map_or("any".into(), |rank| rank.to_string());
        let pair = pair_name((input, output));
        write!(f, "{}: {id}, {pair}, rank {rank}, priority {priority}", self.backend)
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
