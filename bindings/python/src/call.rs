//! What all the operators' functions share: `out`, `dtype`, `order`, `accumulate` and the result.

use numpy::PyUntypedArrayMethods;
use oplane::{Backward, Forward, Operator, Role, Signature, Spec};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::args::{Arg, List, Optional, choice, collect, each, integers};
use crate::array::{Array, array, arrays, check_writable, empty, empty_in_order};
use crate::dlpack;
use crate::dtype::{Descr, descr_for, dtype_of, native};
use crate::error::{raise, wrong_type, wrong_value};
use crate::remembered::Remembered;
use crate::run::{Run, Runnable, Unplanned};
use crate::trace::Tracer;

/// An array or a sequence of arrays.
pub type Returned<'py> = PyResult<Bound<'py, PyAny>>;

/// What a function returns, and so what its `out` must be.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Returns {
    #[default]
    Array,
    Arrays,
    /// An array, and another of `i64`.
    WithIndices,
}

/// How a new result lies in memory.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Order {
    #[default]
    RowMajor,
    ColumnMajor,
    /// As the largest input does.
    Kept,
}

impl Order {
    /// The axes of a result from the outermost in, unless they are in their own order.
    fn axes(self, rank: usize, inputs: &[Array<'_>]) -> Option<List<usize>> {
        let like = || inputs.iter().rev().max_by_key(|input| (input.len(), input.ndim()));
        match self {
            Self::RowMajor => None,
            Self::Kept if like()?.is_c_contiguous() => None,
            Self::Kept if like()?.ndim() == rank => {
                let (mut axes, strides) = (List::from_iter(0..rank), like()?.strides());
                // A broadcast axis has no place of its own, and goes outside.
                axes.sort_by_key(|&axis| {
                    std::cmp::Reverse(strides[axis].unsigned_abs().wrapping_sub(1))
                });
                Some(axes)
            }
            Self::Kept if !like()?.is_fortran_contiguous() => None,
            Self::Kept | Self::ColumnMajor => Some((0..rank).rev().collect()),
        }
    }
}

/// Where a call's results go.
#[derive(Default)]
pub struct Call<'a, 'py> {
    pub out: Optional<'a, 'py>,
    pub dtype: Optional<'a, 'py>,
    pub order: Order,
    pub accumulate: bool,
    pub returns: Returns,
    /// See [`Run::steps`].
    pub steps: usize,
}

impl<'a, 'py> Call<'a, 'py> {
    /// A forward call that returns one array.
    pub fn new(out: Optional<'a, 'py>, dtype: Optional<'a, 'py>, order: &str) -> PyResult<Self> {
        let orders = [("C", Order::RowMajor), ("F", Order::ColumnMajor), ("K", Order::Kept)];
        Ok(Self { out, dtype, order: choice(order, "order", &orders)?, ..Self::default() })
    }

    /// A backward call that returns one array.
    pub fn gradient(out: Optional<'a, 'py>, accumulate: bool) -> Self {
        Self { out, accumulate, ..Self::default() }
    }

    pub fn returning(self, returns: Returns) -> Self {
        Self { returns, ..self }
    }

    pub fn taking(self, steps: usize) -> Self {
        Self { steps, ..self }
    }

    pub fn forward(&self, op: &impl Forward, inputs: &[Array<'py>]) -> Returned<'py> {
        let runs_in_place = op.signature().runs_in_place();
        self.forward_by(op, &Unplanned { op, runs_in_place }, inputs)
    }

    /// As [`Self::forward`], for an operator that is worth [a plan](Remembered).
    pub fn forward_planned(
        &self,
        op: &(impl Forward + Eq),
        inputs: &[Array<'py>],
    ) -> Returned<'py> {
        self.forward_by(op, &Remembered(op), inputs)
    }

    #[inline]
    fn forward_by(
        &self,
        op: &impl Forward,
        run: &dyn Runnable,
        inputs: &[Array<'py>],
    ) -> Returned<'py> {
        let (signature, traced) = (op.signature(), self.tracer(inputs)?);
        let outputs = match self.given_outputs()? {
            Some(outputs) => outputs,
            None => {
                let (shapes, default) =
                    (output_shapes(op, inputs)?, result_dtype(signature, inputs)?);
                if let Some(tracer) = traced {
                    return self.record(&tracer, op, inputs, default, &shapes);
                }
                self.new_outputs(default, &shapes, inputs)?
            }
        };
        self.finish(run, inputs, outputs)
    }

    /// `shapes` are those of the gradients to compute.
    pub fn backward(
        &self,
        op: &Backward<impl Forward>,
        inputs: &[Array<'py>],
        shapes: &[List<usize>],
    ) -> Returned<'py> {
        self.backward_by(op, &Unplanned { op, runs_in_place: false }, inputs, shapes)
    }

    pub fn backward_by(
        &self,
        op: &Backward<impl Forward>,
        run: &dyn Runnable,
        inputs: &[Array<'py>],
        shapes: &[List<usize>],
    ) -> Returned<'py> {
        if let Some(tracer) = self.tracer(inputs)? {
            return self.record(&tracer, op, inputs, native(inputs[0].dtype())?, shapes);
        }
        let outputs = match self.given_outputs()? {
            Some(outputs) => check_shapes(&outputs, shapes).map(|()| outputs)?,
            None => self.new_outputs(native(inputs[0].dtype())?, shapes, inputs)?,
        };
        self.finish(run, inputs, outputs)
    }

    /// The tracer of a fused function, if an input is one of its values.
    #[inline]
    fn tracer(&self, inputs: &[Array<'py>]) -> PyResult<Option<Bound<'py, Tracer>>> {
        let tracer = inputs.iter().find_map(Tracer::of);
        if tracer.is_some() && (self.out.is_some() || self.accumulate) {
            return Err(PyTypeError::new_err(
                "a step on traced values takes no out: return its result, and give out to the fused function",
            ));
        }
        Ok(tracer)
    }

    /// Adds a step to a graph, in place of running it.
    #[cold]
    fn record(
        &self,
        tracer: &Bound<'py, Tracer>,
        op: &impl Operator,
        inputs: &[Array<'py>],
        default: Descr<'py>,
        shapes: &[impl AsRef<[usize]>],
    ) -> Returned<'py> {
        let descr = self.dtype.map_or(Ok(default), descr_for)?;
        let specs: List<_> = collect(shapes.iter().enumerate().map(|(index, shape)| {
            Spec::new(dtype_of(&self.descr_of_output(index, &descr))?, shape).map_err(raise)
        }))?;
        let mut results =
            Tracer::record(tracer, inputs, &|graph, inputs| graph.apply_as(op, inputs, &specs))?;
        match self.returns {
            Returns::Array => Ok(results.remove(0)),
            _ => Ok(PyTuple::new(tracer.py(), results)?.into_any()),
        }
    }

    fn descr_of_output(&self, index: usize, first: &Descr<'py>) -> Descr<'py> {
        let is_indices = self.returns == Returns::WithIndices && index == 1;
        if is_indices { numpy::dtype::<i64>(first.py()) } else { first.clone() }
    }

    /// The gradients of some forward inputs, given by number and shape. Several are a tuple, and so is their `out`,
    /// in which `None` skips one.
    pub fn some_gradients(
        self,
        op: Backward<impl Forward>,
        inputs: &[Array<'py>],
        wanted: &[(usize, List<usize>)],
    ) -> Returned<'py> {
        let (mut wanted, mut given) = (List::from_iter(wanted.iter().cloned()), None);
        let returns = if wanted.len() == 1 { Returns::Array } else { Returns::Arrays };
        if let Some(out) = self.out.filter(|_| returns == Returns::Arrays) {
            let entries = each(several(out)?, "out", |entry| Ok(entry.clone()))?;
            if entries.len() == wanted.len() && entries.iter().any(|entry| entry.is_none()) {
                let kept = wanted.into_iter().zip(entries).filter(|(_, entry)| !entry.is_none());
                let arrays: List<_>;
                (wanted, arrays) = kept.unzip();
                if arrays.is_empty() {
                    return Err(wrong_value("out", out, "at least one array"));
                }
                given = Some(PyTuple::new(out.py(), arrays)?.into_any());
            }
        }
        let (numbers, shapes): (List<_>, List<_>) = wanted.into_iter().unzip();
        let call = Call { out: given.as_ref().or(self.out), returns, ..self };
        let result = call.backward(&op.with_respect_to(numbers), inputs, &shapes)?;
        Ok(self.out.cloned().unwrap_or(result))
    }

    /// `out`, or a new array for the result of one input. `None` if that is traced.
    pub fn lone_output(&self, input: &Array<'py>, shape: &[usize]) -> PyResult<Option<Array<'py>>> {
        let inputs = std::slice::from_ref(input);
        if self.tracer(inputs)?.is_some() {
            return Ok(None);
        }
        let new = || self.new_outputs(native(input.dtype())?, &[shape], inputs);
        Ok(self.given_outputs()?.map_or_else(new, Ok)?.pop())
    }

    fn given_outputs(&self) -> PyResult<Option<List<Array<'py>>>> {
        let Some(out) = self.out else { return Ok(None) };
        let mut outputs = List::new();
        if self.returns == Returns::Array {
            outputs.push(array(out, "out")?);
        } else {
            outputs = arrays(several(out)?, "out")?;
        }
        outputs.iter().try_for_each(check_writable)?;
        Ok(Some(outputs))
    }

    fn new_outputs(
        &self,
        default: Descr<'py>,
        shapes: &[impl AsRef<[usize]>],
        inputs: &[Array<'py>],
    ) -> PyResult<List<Array<'py>>> {
        if self.accumulate {
            return Err(PyValueError::new_err("accumulate=True needs an out to add to"));
        }
        let descr = self.dtype.map_or(Ok(default), descr_for)?;
        let outputs = shapes.iter().enumerate().map(|(index, shape)| {
            let (descr, shape) = (self.descr_of_output(index, &descr), shape.as_ref());
            match self.order.axes(shape.len(), inputs) {
                None => empty(descr, shape),
                Some(order) => empty_in_order(descr, shape, &order),
            }
        });
        collect(outputs)
    }

    fn finish(
        &self,
        op: &dyn Runnable,
        inputs: &[Array<'py>],
        mut outputs: List<Array<'py>>,
    ) -> Returned<'py> {
        let py = inputs[0].py();
        let run = Run { op, accumulate: self.accumulate, steps: self.steps, threads: None };
        // SAFETY: the outputs are new, or were checked to be writable.
        unsafe { run.on(py, inputs, &outputs) }?;
        Ok(match (self.out, self.returns) {
            (Some(out), _) => dlpack::note_written(out).map(|()| out.clone())?,
            (None, Returns::Array) => outputs.remove(0).into_any(),
            (None, _) => PyTuple::new(py, outputs)?.into_any(),
        })
    }
}

/// The dtype of the first output, unless the caller chooses another.
fn result_dtype<'py>(signature: &Signature, inputs: &[Array<'py>]) -> PyResult<Descr<'py>> {
    let first = |role: Role| signature.inputs().iter().position(|&own| own == role);
    let Some(like) = inputs.get(first(Role::Parameter).or(first(Role::Data)).unwrap_or(0)) else {
        return Err(PyValueError::new_err(format!("{}: found no inputs", signature.name())));
    };
    match signature.outputs()[0] {
        Role::Condition => Ok(numpy::dtype::<bool>(like.py())),
        Role::Indices => Ok(numpy::dtype::<i64>(like.py())),
        _ => native(like.dtype()),
    }
}

/// The `out` of a function with several results. One array is refused, where it could pass for a
/// sequence of its rows.
pub fn several<'a, 'py>(out: &'a Bound<'py, PyAny>) -> PyResult<&'a Bound<'py, PyAny>> {
    if out.is_instance_of::<PyTuple>() || out.is_instance_of::<PyList>() {
        return Ok(out);
    }
    Err(wrong_type("out", out, "a tuple or a list with one array per result"))
}

pub fn output_shapes(op: &impl Forward, inputs: &[Array<'_>]) -> PyResult<Vec<Vec<usize>>> {
    let shapes: List<_> = collect(inputs.iter().map(|input| Ok(input.shape())))?;
    op.output_shapes(&shapes).map_err(raise)
}

pub fn shape_of(array: &Array<'_>) -> List<usize> {
    List::from_slice(array.shape())
}

/// The shape of the forward input `x`, which may be given as just that.
pub fn input_shape(x: Arg<'_, '_>) -> PyResult<List<usize>> {
    match x.is_instance_of::<PyTuple>() || x.is_instance_of::<PyList>() {
        true => integers(x, "x"),
        false => Ok(shape_of(&array(x, "x")?)),
    }
}

fn check_shapes(outputs: &[Array<'_>], shapes: &[List<usize>]) -> PyResult<()> {
    if outputs.len() != shapes.len() {
        return Err(wrong_value("out", format_args!("{} arrays", outputs.len()), shapes.len()));
    }
    match outputs.iter().zip(shapes).find(|(output, shape)| output.shape() != &shape[..]) {
        Some((output, shape)) => Err(wrong_value(
            "out",
            format_args!("shape {:?}", output.shape()),
            format_args!("the input's shape {shape:?}"),
        )),
        None => Ok(()),
    }
}
