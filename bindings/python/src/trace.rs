//! Recording the calls of a fused function as a graph.
//!
//! The package's functions see a traced value as a stand-in: an array of its dtype and shape that repeats one zero, and
//! whose base names the value. So they treat their arguments as always, until they would run.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use oplane::{Context, Graph, Plan, Spec, Value};
use pyo3::exceptions::PyValueError;
use pyo3::{intern, prelude::*, sync::PyOnceLock, types::PyType};

use crate::args::{Arg, List, collect, integers, number};
use crate::array::{Array, Borrowed, array, base, is_writable, owned_by, plain, spec_of};
use crate::dtype::descr_of;
use crate::error::raise;
use crate::threads::Counted;

/// One call of a fused function's own body.
#[pyclass(frozen, module = "oplane._native", name = "_Tracer")]
pub struct Tracer(Mutex<Option<Recording>>);

#[derive(Default)]
struct Recording {
    graph: Graph,
    /// The arrays that the function uses and was not given, and each one's value by its address.
    captured: Vec<Py<PyUntypedArray>>,
    values: HashMap<usize, usize>,
}

/// The base of a stand-in.
#[pyclass(frozen, module = "oplane._native")]
struct Symbol {
    tracer: Py<Tracer>,
    id: usize,
}

/// An input of a step.
enum Source<'py> {
    Traced(usize),
    Constant(oplane::Scalar),
    Captured(Array<'py>, Box<Spec>),
}

type Step<'a> = &'a dyn for<'g> Fn(&'g Graph, &[Value<'g>]) -> oplane::Result<Vec<Value<'g>>>;

fn traced_type(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static TYPE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    TYPE.import(py, "oplane._traced", "Traced")
}

/// `None` unless the object is a traced value.
pub fn stand_in<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Array<'py>>> {
    let is_traced = object.get_type().is(traced_type(object.py())?);
    is_traced
        .then(|| Ok(object.getattr(intern!(object.py(), "_stand_in"))?.cast_into()?))
        .transpose()
}

#[inline]
fn symbol<'a, 'py>(array: &'a Array<'py>) -> Option<pyo3::Borrowed<'a, 'py, Symbol>> {
    base(array)?.cast_exact().ok()
}

impl Tracer {
    pub fn new() -> Self {
        Self(Mutex::new(Some(Recording::default())))
    }

    /// The tracer that a stand-in belongs to.
    #[inline]
    pub fn of<'py>(array: &Array<'py>) -> Option<Bound<'py, Self>> {
        symbol(array).map(|symbol| symbol.get().tracer.bind(array.py()).clone())
    }

    /// No Python code runs under the lock, so no thread waits for it while another waits for the GIL.
    fn with<T>(&self, work: impl FnOnce(&mut Recording) -> oplane::Result<T>) -> PyResult<T> {
        let outcome = self.0.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(work);
        outcome.ok_or_else(escaped)?.map_err(raise)
    }

    /// Adds an argument of the fused function, which must be plain.
    pub fn input<'py>(
        tracer: &Bound<'py, Self>,
        array: &Array<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let spec = spec_of(array)?;
        Ok(Self::record(tracer, &[], &|graph, _| Ok(vec![graph.input(spec.clone())]))?.remove(0))
    }

    /// Returns the step's results, as traced values.
    pub fn record<'py>(
        tracer: &Bound<'py, Self>,
        inputs: &[Array<'py>],
        step: Step<'_>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, ids) = (tracer.py(), Self::ids(tracer, inputs)?);
        let results = tracer.get().with(|Recording { graph, .. }| {
            let inputs: List<_> = ids.iter().map(|&id| graph.value(id)).collect();
            step(graph, &inputs)?
                .into_iter()
                .map(|value| Ok((value.id(), value.spec()?)))
                .collect::<oplane::Result<Vec<_>>>()
        })?;
        let traced = |(id, spec): (usize, Spec)| {
            static ZERO: u64 = 0;
            let (symbol, strides) = (
                Bound::new(py, Symbol { tracer: tracer.clone().unbind(), id })?,
                List::from_elem(0, spec.rank()),
            );
            let memory = Borrowed {
                first: (&raw const ZERO).cast_mut().cast(),
                strides: Some(&strides),
                writable: false,
            };
            // SAFETY: every element is the one static zero, which is never written.
            let stand_in = unsafe {
                owned_by(symbol.into_any(), descr_of(py, spec.dtype())?, spec.shape(), Some(memory))
            }?;
            traced_type(py)?.call1((stand_in,))
        };
        results.into_iter().map(traced).collect()
    }

    /// The graph's value for each array.
    fn ids(tracer: &Bound<'_, Self>, arrays: &[Array<'_>]) -> PyResult<List<usize>> {
        collect(arrays.iter().map(|array| {
            let source = match symbol(array) {
                Some(symbol) if symbol.get().tracer.is(tracer) => Source::Traced(symbol.get().id),
                Some(_) => return Err(escaped()),
                // It is a number, or was made of one.
                None if array.ndim() == 0 && !is_writable(array) && base(array).is_none() => {
                    Source::Constant(number(array, "x")?)
                }
                None => Source::Captured(array.clone(), spec_of(&plain(array.clone())?)?.into()),
            };
            tracer.get().with(|Recording { graph, captured, values }| {
                Ok(match &source {
                    Source::Traced(id) => *id,
                    Source::Constant(value) => graph.scalar(*value).id(),
                    Source::Captured(array, spec) => {
                        *values.entry(array.as_ptr().addr()).or_insert_with(|| {
                            captured.push(array.clone().unbind());
                            graph.input((**spec).clone()).id()
                        })
                    }
                })
            })
        }))
    }

    /// Ends the recording. The plan's inputs are the arguments, and then the arrays that are returned with it. Each
    /// result is converted to the dtype of its output.
    pub fn finish(
        tracer: &Bound<'_, Self>,
        results: &[Array<'_>],
        outputs: &[Spec],
        threads: usize,
    ) -> PyResult<(Plan, Vec<Py<PyUntypedArray>>)> {
        let ids = Self::ids(tracer, results)?;
        let Recording { graph, captured, .. } = tracer.get().end().ok_or_else(escaped)?;
        let written = ids.iter().zip(outputs).map(|(&id, spec)| {
            let is_alike = graph.value(id).spec().is_ok_and(|own| own.dtype() == spec.dtype());
            (
                if is_alike { graph.value(id) } else { graph.value(id).cast(spec.dtype()) },
                spec.clone(),
            )
        });
        let plan = graph
            .plan(&Context::builder().executor(Counted(threads)).build(), &Vec::from_iter(written));
        Ok((plan.map_err(raise)?, captured))
    }

    fn end(&self) -> Option<Recording> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Ends a recording that has failed.
    pub fn abandon(&self) {
        self.end();
    }
}

fn escaped() -> PyErr {
    PyValueError::new_err(
        "a traced value is used outside the call of the fused function that made it",
    )
}

/// A view of a traced value: "reshape", "broadcast" or "permute" with a list, or "slice" with an axis and a range's
/// start, length and step.
#[pyfunction]
pub fn _view<'py>(
    x: Arg<'_, 'py>,
    kind: &str,
    arguments: Arg<'_, 'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let (x, signed) = (array(x, "x")?, integers::<isize>(arguments, kind)?);
    let lens = if matches!(kind, "reshape" | "broadcast") {
        integers::<usize>(arguments, "shape")?
    } else {
        List::new()
    };
    let mut results = Tracer::record(
        &Tracer::of(&x).ok_or_else(escaped)?,
        std::slice::from_ref(&x),
        &|_, inputs| {
            let x = inputs[0];
            Ok(vec![match (kind, &signed[..]) {
                ("reshape", _) => x.reshape(&lens),
                ("broadcast", _) => x.broadcast(&lens),
                ("slice", &[axis, _, 0, _]) => x.slice(axis, 0..0),
                ("slice", &[axis, start, len, step]) => {
                    let last = start.saturating_add(step.saturating_mul(len - 1));
                    let span = x.slice(
                        axis,
                        start.min(last) as usize..(start.max(last) as usize).saturating_add(1),
                    );
                    (if step < 0 { span.reverse(axis) } else { span })
                        .step_by(axis, step.unsigned_abs())
                }
                _ => x.permute(&signed),
            }])
        },
    )?;
    Ok(results.remove(0))
}
