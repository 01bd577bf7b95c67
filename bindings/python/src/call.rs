//! What all the operators' functions share: `out`, `dtype`, `accumulate` and the result.

use numpy::PyUntypedArrayMethods;
use oplane::{Backward, Forward, Role, Signature};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::args::{Arg, List, Optional, collect, each, integers};
use crate::array::{Array, array, arrays, check_writable, empty};
use crate::dlpack;
use crate::dtype::{Descr, descr_for, native};
use crate::error::{raise, wrong_type, wrong_value};
use crate::run::{Run, Runnable};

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

/// Where a call's results go.
#[derive(Default)]
pub struct Call<'a, 'py> {
    pub out: Optional<'a, 'py>,
    pub dtype: Optional<'a, 'py>,
    pub accumulate: bool,
    pub returns: Returns,
    /// See [`Run::steps`].
    pub steps: usize,
}

impl<'a, 'py> Call<'a, 'py> {
    /// A forward call that returns one array.
    pub fn new(out: Optional<'a, 'py>, dtype: Optional<'a, 'py>) -> Self {
        Self { out, dtype, ..Self::default() }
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
        let signature = op.signature();
        let outputs = match self.given_outputs()? {
            Some(outputs) => outputs,
            None => {
                let shapes = output_shapes(op, inputs)?;
                self.new_outputs(result_dtype(signature, inputs)?, &shapes)?
            }
        };
        self.finish(op, signature.runs_in_place(), inputs, outputs)
    }

    /// `shapes` are those of the gradients to compute.
    pub fn backward(
        &self,
        op: &Backward<impl Forward>,
        inputs: &[Array<'py>],
        shapes: &[List<usize>],
    ) -> Returned<'py> {
        let outputs = match self.given_outputs()? {
            Some(outputs) => check_shapes(&outputs, shapes).map(|()| outputs)?,
            None => self.new_outputs(native(inputs[0].dtype())?, shapes)?,
        };
        self.finish(op, false, inputs, outputs)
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
    ) -> PyResult<List<Array<'py>>> {
        if self.accumulate {
            return Err(PyValueError::new_err("accumulate=True needs an out to add to"));
        }
        let descr = self.dtype.map_or(Ok(default), descr_for)?;
        let outputs = shapes.iter().enumerate().map(|(index, shape)| {
            let is_indices = self.returns == Returns::WithIndices && index == 1;
            let descr = if is_indices { numpy::dtype::<i64>(descr.py()) } else { descr.clone() };
            empty(descr, shape.as_ref())
        });
        collect(outputs)
    }

    fn finish(
        &self,
        op: &dyn Runnable,
        in_place: bool,
        inputs: &[Array<'py>],
        mut outputs: List<Array<'py>>,
    ) -> Returned<'py> {
        let py = inputs[0].py();
        let run = Run { op, accumulate: self.accumulate, in_place, steps: self.steps };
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
