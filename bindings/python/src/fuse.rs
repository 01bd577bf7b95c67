//! Fused functions, and their plans.

use std::{cell::Cell, path::PathBuf};

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use oplane::{Executor, Output, Plan, RunOptions, Spec, View};
use pyo3::types::{PyDict, PyList, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern, prelude::*};

use crate::args::{Arg, List, Optional, collect};
use crate::arguments::{Arguments, replaced};
use crate::array::{
    Array, array, arrays, check_apart, check_writable, empty, is_plain, plain, spec_of,
};
use crate::call::{Call, Returned};
use crate::dlpack;
use crate::dtype::{descr_of, dtype_of};
use crate::error::{raise, wrong_type, wrong_value};
use crate::openmp::OpenMp;
use crate::run::{Run, Runnable};
use crate::threads::get_num_threads;
use crate::trace::Tracer;

/// The plans that one function keeps. The oldest makes room for the next.
const MOST_PLANS: usize = 256;

/// The scratch memory that a thread keeps between calls, which spares it the page faults.
const MOST_KEPT_BYTES: usize = 64 << 20;

/// A function whose calls of oplane's operators run as one graph: see ``fuse``.
#[pyclass(frozen, dict, weakref, module = "oplane._native")]
pub struct Fused {
    function: Py<PyAny>,
    /// Each step on it is atomic, so threads may share it. Two of them may both trace a new key.
    plans: Py<PyDict>,
    threads: Option<OpenMp>,
}

/// How a function returns its results.
#[derive(Clone, Copy, PartialEq)]
enum Returns {
    Array,
    Tuple,
    List,
}

#[pyclass(frozen, module = "oplane._native")]
struct Planned {
    plan: Plan,
    captured: Vec<Py<PyUntypedArray>>,
    returns: Returns,
    useful_scratch_bytes: usize,
}

type Keywords<'a, 'py> = Option<&'a Bound<'py, PyDict>>;

/// Makes one plan of the oplane calls in ``function``, which then write few intermediates to memory.
///
/// The function is traced once for each set of dtypes, shapes and strides of its arrays, and of values
/// of its other arguments. It returns an array, or a tuple or a list of them. The results have the bits
/// that the calls give one by one, except for the order within a sum.
///
/// The fused function also takes ``out``. ``explain`` takes the same arguments, and describes the plan.
#[pyfunction]
pub fn fuse<'py>(function: Arg<'_, 'py>) -> Returned<'py> {
    _fuse_beside(function, None)
}

/// As ``fuse``, on the OpenMP threads of a library that is loaded, if it has any.
#[pyfunction]
pub fn _fuse_beside<'py>(function: Arg<'_, 'py>, library: Option<PathBuf>) -> Returned<'py> {
    let py = function.py();
    if !function.is_callable() {
        return Err(wrong_type("function", function, "a function"));
    }
    let threads = library.and_then(|library| OpenMp::of(&library));
    let fused =
        Fused { function: function.clone().unbind(), plans: PyDict::new(py).unbind(), threads };
    py.import("functools")?.call_method1("update_wrapper", (fused, function))
}

#[pymethods]
impl Fused {
    #[pyo3(signature = (*args, out=None, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        out: Optional<'_, 'py>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Returned<'py> {
        let (py, mut arguments) = (args.py(), arguments(args, kwargs)?);
        if arguments.is_traced && out.is_none() {
            return self.function.bind(py).call(args, kwargs);
        }
        let Some(out) = out else {
            let planned = self.planned(&mut arguments, args, kwargs, None)?;
            let mut results = self.run_into_new(planned.get(), arguments.tensors, py)?;
            return Ok(match planned.get().returns {
                Returns::Array => results.remove(0).into_any(),
                Returns::Tuple => PyTuple::new(py, results)?.into_any(),
                Returns::List => PyList::new(py, results)?.into_any(),
            });
        };
        let outputs = outputs(out)?;
        if outputs.iter().all(is_plain) {
            let planned = self.planned(&mut arguments, args, kwargs, Some(&outputs))?;
            // SAFETY: the outputs are plain and writable.
            if unsafe { self.run(planned.get(), arguments.tensors, &outputs, py) }? {
                return dlpack::note_written(out).map(|()| out.clone());
            }
        }
        self.run_through_copies(args, kwargs, &outputs)?;
        dlpack::note_written(out).map(|()| out.clone())
    }

    /// Which steps run together for these arguments, and how many bytes that saves. It runs nothing.
    #[pyo3(signature = (*args, out=None, **kwargs))]
    fn explain<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        out: Optional<'_, 'py>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<String> {
        let outputs = out.map(outputs).transpose()?.filter(|outputs| outputs.iter().all(is_plain));
        Ok(self
            .planned(&mut arguments(args, kwargs)?, args, kwargs, outputs.as_deref())?
            .get()
            .plan
            .to_string())
    }

    /// Which of the pairs of an input and an output the plan for these plain outputs allows in place.
    fn _overwrites<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        out: Arg<'_, 'py>,
        mut pairs: Vec<(usize, usize)>,
    ) -> PyResult<Vec<(usize, usize)>> {
        let planned =
            self.planned(&mut arguments(args, None)?, args, None, Some(&outputs(out)?))?;
        pairs.retain(|&(input, output)| planned.get().plan.may_overwrite(input, output));
        Ok(pairs)
    }

    /// Binds it as a method.
    fn __get__<'py>(
        this: Bound<'py, Self>,
        instance: Arg<'_, 'py>,
        _owner: Optional<'_, 'py>,
    ) -> Returned<'py> {
        if instance.is_none() {
            Ok(this.into_any())
        } else {
            this.py().import("types")?.call_method1("MethodType", (this, instance))
        }
    }

    /// It is pickled by its name, as a function is.
    fn __reduce__<'py>(this: &Bound<'py, Self>) -> Returned<'py> {
        this.getattr(intern!(this.py(), "__qualname__"))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.function).and_then(|()| visit.call(&self.plans))
    }
}

#[inline]
fn arguments<'py>(
    args: &Bound<'py, PyTuple>,
    kwargs: Keywords<'_, 'py>,
) -> PyResult<Arguments<'py>> {
    let mut arguments = Arguments::default();
    arguments.add(args, 0)?;
    kwargs.map(|kwargs| arguments.add(kwargs, 0)).transpose()?;
    Ok(arguments)
}

/// One array, or those of a tuple or a list.
fn listed<'py>(object: Arg<'_, 'py>, name: &str) -> PyResult<(List<Array<'py>>, Returns)> {
    Ok(match () {
        () if object.is_instance_of::<PyTuple>() => (arrays(object, name)?, Returns::Tuple),
        () if object.is_instance_of::<PyList>() => (arrays(object, name)?, Returns::List),
        () => (List::from_iter([array(object, name)?]), Returns::Array),
    })
}

fn outputs<'py>(out: Arg<'_, 'py>) -> PyResult<List<Array<'py>>> {
    let (outputs, _) = listed(out, "out")?;
    outputs.iter().try_for_each(check_writable).map(|()| outputs)
}

impl Fused {
    /// Any outputs must be plain.
    fn planned<'py>(
        &self,
        arguments: &mut Arguments<'py>,
        args: &Bound<'py, PyTuple>,
        kwargs: Keywords<'_, 'py>,
        outputs: Option<&[Array<'py>]>,
    ) -> PyResult<Bound<'py, Planned>> {
        let (py, plans) = (args.py(), self.plans.bind(args.py()));
        if arguments.is_traced {
            return Err(wrong_value(
                "argument",
                "a traced value",
                "none beside out, or in explain",
            ));
        }
        let threads = self.threads.as_ref().map_or_else(|| get_num_threads(py), OpenMp::threads);
        outputs.into_iter().flatten().try_for_each(|output| arguments.add_layout(output))?;
        arguments.add_count(threads << 1 | usize::from(outputs.is_some()));
        let key = arguments.key(py)?;
        if let Some(planned) = plans.get_item(&key)? {
            return Ok(planned.cast_into()?);
        }
        let tracer = Bound::new(py, Tracer::new())?;
        let planned = self.trace(&tracer, &arguments.tensors, args, kwargs, outputs, threads);
        let planned = Bound::new(py, planned.inspect_err(|_| tracer.get().abandon())?)?;
        if plans.len() >= MOST_PLANS {
            let oldest = plans.iter().next().map(|(key, _)| key);
            // A key whose hash has changed cannot be found.
            if plans.call_method1(intern!(py, "pop"), (oldest, py.None()))?.is_none() {
                plans.clear();
            }
        }
        plans.set_item(key, &planned).map(|()| planned)
    }

    #[cold]
    fn trace<'py>(
        &self,
        tracer: &Bound<'py, Tracer>,
        tensors: &[Array<'py>],
        args: &Bound<'py, PyTuple>,
        kwargs: Keywords<'_, 'py>,
        outputs: Option<&[Array<'py>]>,
        threads: usize,
    ) -> PyResult<Planned> {
        let inputs: List<_> = collect(tensors.iter().map(|tensor| Tracer::input(tracer, tensor)))?;
        let inputs = &mut inputs.into_iter();
        let args = replaced(args, inputs)?.cast_into::<PyTuple>()?;
        let kwargs = kwargs
            .map(|kwargs| PyResult::Ok(replaced(kwargs, inputs)?.cast_into::<PyDict>()?))
            .transpose()?;
        let (results, returns) = listed(
            &self.function.bind(tracer.py()).call(args, kwargs.as_ref())?,
            "the function's result",
        )?;
        let specs: List<_> = match outputs {
            None => collect(results.iter().map(|result| {
                Spec::new(dtype_of(&result.dtype())?, result.shape()).map_err(raise)
            }))?,
            Some(outputs) => check_count(outputs, &results)
                .and_then(|()| collect(outputs.iter().map(spec_of)))?,
        };
        let (plan, captured) = Tracer::finish(tracer, &results, &specs, threads)?;
        Ok(Planned { useful_scratch_bytes: plan.useful_scratch_bytes(), plan, captured, returns })
    }

    /// Returns whether it ran, which it does unless an output overlaps something that the plan does not allow.
    ///
    /// # Safety
    /// The outputs must be plain and writable.
    unsafe fn run<'py>(
        &self,
        planned: &Planned,
        mut inputs: List<Array<'py>>,
        outputs: &[Array<'py>],
        py: Python<'py>,
    ) -> PyResult<bool> {
        for captured in &planned.captured {
            inputs.push(plain(captured.bind(py).clone())?);
        }
        let threads = self.threads.as_ref().map(|threads| threads as &dyn Executor);
        // Intermediates are work too.
        let run = Run {
            op: planned,
            accumulate: false,
            steps: planned.plan.scratch_bytes() >> 10,
            threads,
        };
        // SAFETY: the inputs are plain, and so are the outputs, which are writable.
        unsafe { run.unless_overlapping(py, &inputs, outputs) }
    }

    fn run_into_new<'py>(
        &self,
        planned: &Planned,
        inputs: List<Array<'py>>,
        py: Python<'py>,
    ) -> PyResult<List<Array<'py>>> {
        let specs = planned.plan.outputs().iter();
        let results: List<_> =
            collect(specs.map(|spec| empty(descr_of(py, spec.dtype())?, spec.shape())))?;
        // SAFETY: new arrays are plain and writable. They overlap nothing, so it runs.
        unsafe { self.run(planned, inputs, &results, py) }.map(|_| results)
    }

    #[cold]
    fn run_through_copies<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Keywords<'_, 'py>,
        outputs: &[Array<'py>],
    ) -> PyResult<()> {
        let mut arguments = arguments(args, kwargs)?;
        let planned = self.planned(&mut arguments, args, kwargs, None)?;
        let results = self.run_into_new(planned.get(), arguments.tensors, args.py())?;
        check_count(outputs, &results).and_then(|()| check_apart(outputs))?;
        if let Some((output, result)) =
            outputs.iter().zip(&results).find(|(output, result)| output.shape() != result.shape())
        {
            return Err(wrong_value(
                "out",
                format_args!("shape {:?}", output.shape()),
                format_args!("{:?}", result.shape()),
            ));
        }
        outputs.iter().try_for_each(|output| dtype_of(&output.dtype()).map(drop))?;
        outputs.iter().zip(results).try_for_each(|(output, result)| {
            Call::new(Some(output.as_any()), None, "C")?.forward(&oplane::Cast, &[result]).map(drop)
        })
    }
}

fn check_count(outputs: &[Array<'_>], results: &[Array<'_>]) -> PyResult<()> {
    if outputs.len() != results.len() {
        return Err(wrong_value("out", format_args!("{} arrays", outputs.len()), results.len()));
    }
    Ok(())
}

impl Runnable for Planned {
    fn run(
        &self,
        inputs: &[View<'_>],
        outputs: &mut [Output<'_>],
        options: RunOptions<'_>,
    ) -> oplane::Result<()> {
        thread_local!(static KEPT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let (mut scratch, bytes) = (KEPT.take(), self.useful_scratch_bytes);
        if scratch.len() < bytes {
            // The plan reports a shortfall.
            let zeros = |bytes: usize| bytemuck::try_zeroed_vec(bytes.min(isize::MAX as usize));
            scratch =
                zeros(bytes).or_else(|()| zeros(self.plan.scratch_bytes())).unwrap_or_default();
        }
        let outcome = self.plan.run_with(inputs, outputs, options.scratch(&mut scratch));
        if scratch.len() <= MOST_KEPT_BYTES {
            KEPT.set(scratch);
        }
        outcome
    }

    fn may_overwrite(&self, input: usize, output: usize) -> bool {
        self.plan.may_overwrite(input, output)
    }
}
