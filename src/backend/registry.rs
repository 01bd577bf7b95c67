//! The table of candidate kernels, and the search for the best one.

use alloc::string::{String, ToString};
use alloc::{boxed::Box, collections::BTreeMap, sync::Arc, vec::Vec};
use core::fmt::{self, Write};

use smallvec::SmallVec;

use super::{Kernel, Key, Pattern, Request};
use crate::error::{Error, Result, error};
use crate::ops::{Definition, Operator, OperatorId, Pass};
use crate::tensor::{DType, Spec};

type Planner = dyn Fn(&Request<'_>) -> Result<Box<dyn Kernel>> + Send + Sync;

/// Candidate kernels by backend name, operator, pass, dtype pair and rank.
///
/// A registry is a plain value: give it to a [`Context`](crate::Context) to use it.
#[derive(Clone, Debug)]
pub struct Registry {
    /// Each list is in the order in which candidates are tried.
    entries: BTreeMap<OperatorId, Vec<Entry>>,
    backends: Vec<Arc<str>>,
}

/// One registered candidate.
#[derive(Clone)]
pub struct Entry {
    backend: Arc<str>,
    pattern: Pattern,
    planner: Arc<Planner>,
    /// Whether it is the built-in backend's own. Anyone may register under that name.
    pub(crate) is_built_in: bool,
}

/// Why a backend gave no kernel.
pub(crate) struct Miss {
    pub(crate) error: Error,
    /// Whether any candidate matched, only to decline.
    pub(crate) declined: bool,
}

impl Registry {
    pub(crate) fn empty() -> Self {
        Self { entries: BTreeMap::new(), backends: Vec::new() }
    }

    /// Adds a candidate to `backend`. When a validated call matches `key`, `planner` makes its
    /// kernel, or declines with an error (see [`Error::backend`]) so that the next one is tried.
    pub fn register<O: Operator, K: Kernel>(
        &mut self,
        backend: &str,
        key: Key<O>,
        planner: impl Fn(&O, &Request<'_>) -> Result<K> + Send + Sync + 'static,
    ) {
        self.register_all(backend, false, [key.pattern], move |request| {
            let op = O::recover(&**request.op)
                .ok_or_else(|| Error::backend("another operator has this name"))?;
            Ok(Box::new(planner(&op, request)?))
        });
    }

    pub(crate) fn register_all(
        &mut self,
        backend: &str,
        is_built_in: bool,
        patterns: impl IntoIterator<Item = Pattern>,
        planner: impl Fn(&Request<'_>) -> Result<Box<dyn Kernel>> + Send + Sync + 'static,
    ) {
        let (backend, planner): (Arc<str>, Arc<Planner>) = (backend.into(), Arc::new(planner));
        if !self.has_backend(&backend) {
            self.backends.push(backend.clone());
        }
        for pattern in patterns {
            let list = self.entries.entry(pattern.id).or_default();
            let place =
                list.partition_point(|entry| entry.pattern.precedence() > pattern.precedence());
            list.insert(
                place,
                Entry { backend: backend.clone(), pattern, planner: planner.clone(), is_built_in },
            );
        }
    }

    /// Everything that is registered. Each operator's candidates come in the order they are tried.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().flatten()
    }

    pub(crate) fn has_backend(&self, backend: &str) -> bool {
        self.backends.iter().any(|name| **name == *backend)
    }

    /// The candidates of `backend` that match a valid call, in the order in which they are tried.
    pub(crate) fn candidates(
        &self,
        backend: &str,
        op: &dyn Definition,
        tensors: [&Spec; 2],
    ) -> impl Iterator<Item = &Entry> {
        let ([input, output], rank) = (tensors.map(Spec::dtype), key_rank(op, tensors));
        let entries = self.entries.get(&op.id()).into_iter().flatten();
        entries.filter(move |entry| {
            entry.pattern.matches(input, output, rank) && *entry.backend == *backend
        })
    }

    /// The kernel of the first of `backend`'s matching candidates that accepts.
    pub(crate) fn plan(
        &self,
        backend: &str,
        request: &Request<'_>,
    ) -> Result<Box<dyn Kernel>, Miss> {
        let (op, tensors) = (&**request.op, request.key());
        let ([input, output], rank) = (tensors.map(Spec::dtype), key_rank(op, tensors));
        let own =
            || self.entries.get(&op.id()).into_iter().flatten().filter(|e| *e.backend == *backend);
        let mut reasons = Vec::new();
        for entry in self.candidates(backend, op, tensors) {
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
            missing_pair(backend, request, own().map(|e| Pair(e.pattern.input, e.pattern.output)))
        };
        Err(Miss { error, declined })
    }
}

fn key_rank(op: &dyn Definition, [input, output]: [&Spec; 2]) -> usize {
    op.rules().key_rank(input.rank().max(output.rank()))
}

/// An input's dtype and an output's, or `None` for any.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pair(pub(crate) Option<DType>, pub(crate) Option<DType>);

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [input, output] = [&self.0, &self.1]
            .map(|dtype| dtype.as_ref().map_or(&"any" as &dyn fmt::Display, |dtype| dtype));
        write!(f, "{input} -> {output}")
    }
}

/// Lists the pairs that there are. A host may ask about each of its nodes, so this is cheap.
pub(crate) fn missing_pair(
    backend: &str,
    request: &Request<'_>,
    pairs: impl Iterator<Item = Pair>,
) -> Error {
    let mut sorted = SmallVec::<[Pair; 64]>::new();
    for pair in pairs {
        _ = sorted.binary_search(&pair).map_err(|place| sorted.insert(place, pair));
    }
    let [input, output] = request.key().map(|spec| Some(spec.dtype()));
    let wanted = Pair(input, output);
    let mut message = String::with_capacity(128 + 16 * sorted.len());
    _ = write!(message, "backend {backend:?} has no kernel for {wanted}; it has");
    for (index, pair) in sorted.iter().enumerate() {
        _ = write!(message, "{} {pair}", if index == 0 { "" } else { "," });
    }
    message.push_str(match backend {
        _ if !sorted.is_empty() => "",
        super::CPU => " none, since this build leaves the operator out",
        _ => " none",
    });
    Error::DType { message }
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

    /// The dtype of the inputs that are [data](crate::Role::Data), or `None` for any.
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
        let pair = Pair(input, output);
        write!(f, "{}: {id}, {pair}, rank {rank}, priority {priority}", self.backend)
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
