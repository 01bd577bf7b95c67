//! The arguments of a fused function: the tensors among them, and a key for everything else that its plan depends on.

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyFloat, PyInt, PyList, PyTuple};
use smallvec::SmallVec;

use crate::args::{Arg, List};
use crate::array::{Array, array, is_tensor, plain};
use crate::dtype::dtype_of;
use crate::error::wrong_type;
use crate::trace::Tracer;

const MOST_NESTED: usize = 32;

/// What a part of the key stands for.
enum Tag {
    Tensor,
    Float,
    Tuple,
    List,
    Dict,
    Object,
}

#[derive(Default)]
pub struct Arguments<'py> {
    /// They are all plain.
    pub tensors: List<Array<'py>>,
    /// Whether one is a value of another fused function.
    pub is_traced: bool,
    words: SmallVec<[u64; 64]>,
    /// What Python must compare, each after its type.
    objects: Vec<Bound<'py, PyAny>>,
}

/// Tuples, lists and dicts are looked into, but not their subclasses, which could not be made again.
enum Kind<'a, 'py> {
    Tensor,
    Tuple(&'a Bound<'py, PyTuple>),
    List(&'a Bound<'py, PyList>),
    Dict(&'a Bound<'py, PyDict>),
    Static,
}

#[inline]
fn kind_of<'a, 'py>(object: Arg<'a, 'py>) -> PyResult<Kind<'a, 'py>> {
    Ok(if object.is_exact_instance_of::<PyUntypedArray>() {
        Kind::Tensor
    } else if let Ok(tuple) = object.cast_exact() {
        Kind::Tuple(tuple)
    } else if object.is_exact_instance_of::<PyFloat>()
        || object.is_instance_of::<PyInt>()
        || object.is_none()
    {
        Kind::Static
    } else if let Ok(list) = object.cast_exact() {
        Kind::List(list)
    } else if let Ok(dict) = object.cast_exact() {
        Kind::Dict(dict)
    } else if is_tensor(object)? {
        Kind::Tensor
    } else {
        Kind::Static
    })
}

impl<'py> Arguments<'py> {
    pub fn add(&mut self, object: Arg<'_, 'py>, depth: usize) -> PyResult<()> {
        if depth > MOST_NESTED {
            return Err(PyValueError::new_err(format!(
                "an argument is nested more than {MOST_NESTED} deep"
            )));
        }
        match kind_of(object)? {
            Kind::Tensor => {
                let tensor = plain(array(object, "argument")?)?;
                self.is_traced |= Tracer::of(&tensor).is_some();
                self.add_layout(&tensor)?;
                self.tensors.push(tensor);
            }
            Kind::Tuple(items) => {
                self.add_tag(Tag::Tuple, items.len());
                items.iter_borrowed().try_for_each(|item| self.add(&item, depth + 1))?;
            }
            Kind::List(items) => {
                self.add_tag(Tag::List, items.len());
                items.iter().try_for_each(|item| self.add(&item, depth + 1))?;
            }
            Kind::Dict(items) => {
                self.add_tag(Tag::Dict, items.len());
                items.iter().try_for_each(|(name, item)| {
                    self.add_object(&name).and_then(|()| self.add(&item, depth + 1))
                })?;
            }
            // Bits tell the two zeros apart, and find a NaN again.
            Kind::Static => match object.cast_exact::<PyFloat>() {
                Ok(float) => self.words.extend([Tag::Float as u64, float.value().to_bits()]),
                Err(_) => self.add_object(object)?,
            },
        }
        Ok(())
    }

    pub fn add_count(&mut self, count: usize) {
        self.words.push(count as u64);
    }

    fn add_tag(&mut self, tag: Tag, count: usize) {
        self.words.push((count as u64) << 8 | tag as u64);
    }

    fn add_object(&mut self, object: Arg<'_, 'py>) -> PyResult<()> {
        object.hash().map_err(|_| {
            wrong_type(
                "argument",
                object,
                "an array, a tuple, a list, a dict, or something hashable",
            )
        })?;
        self.add_tag(Tag::Object, 0);
        self.objects.extend([object.get_type().into_any(), object.clone()]);
        Ok(())
    }

    #[inline]
    pub fn add_layout(&mut self, tensor: &Array<'py>) -> PyResult<()> {
        self.add_tag(Tag::Tensor, tensor.ndim() << 8 | dtype_of(&tensor.dtype())? as usize);
        for (&len, &stride) in tensor.shape().iter().zip(tensor.strides()) {
            self.words.push(len as u64);
            self.words.push(stride as u64);
        }
        Ok(())
    }

    pub fn key(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let words = PyBytes::new(py, bytemuck::cast_slice(&self.words)).into_any();
        if self.objects.is_empty() {
            Ok(words)
        } else {
            (words, PyTuple::new(py, &self.objects)?).into_pyobject(py).map(Bound::into_any)
        }
    }
}

/// An argument again, with the next of the `replacements` for each tensor in it.
pub fn replaced<'py>(
    object: Arg<'_, 'py>,
    replacements: &mut dyn Iterator<Item = Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = object.py();
    let mut all = |items: &mut dyn Iterator<Item = Bound<'py, PyAny>>| {
        items.map(|item| replaced(&item, replacements)).collect::<PyResult<Vec<_>>>()
    };
    Ok(match kind_of(object)? {
        Kind::Tuple(items) => PyTuple::new(py, all(&mut items.iter())?)?.into_any(),
        Kind::List(items) => PyList::new(py, all(&mut items.iter())?)?.into_any(),
        Kind::Dict(items) => {
            items.keys().iter().zip(all(&mut items.values().iter())?).into_py_dict(py)?.into_any()
        }
        Kind::Tensor => replacements.next().unwrap_or_else(|| object.clone()),
        Kind::Static => object.clone(),
    })
}
