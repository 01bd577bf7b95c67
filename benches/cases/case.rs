//! One line of a workload file.

use std::fmt;

use oplane::DType;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Result;

/// An operator, its attributes and its shapes. A backward case describes its forward pass.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// The one-call function: `avg_pool`, `mul_backward` and so on.
    pub op: String,
    pub dtype: String,
    pub out_dtype: Option<String>,
    /// One per forward input.
    pub shapes: Vec<Vec<usize>>,
    pub perm: Vec<isize>,
    pub axis: Option<isize>,
    /// Of a reduction or a norm.
    pub axes: Vec<isize>,
    pub groups: usize,
    pub antialias: bool,
    /// Of a Split's parts, or of the output of an adaptive pooling or a Resize.
    pub sizes: Vec<usize>,
    pub mode: Option<String>,
    pub kernel: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub pads: Vec<(isize, isize)>,
    pub ceil_mode: bool,
    pub count_include_pad: bool,
    pub channels_last: bool,
    pub return_indices: bool,
    /// Whether a max pooling's gradient is given the indices in place of the input.
    pub saved_indices: bool,
    /// Whether the first input's last axis runs backwards through memory.
    pub reversed: bool,
    /// Whether the call may allocate the scratch memory that makes it faster.
    pub scratch: bool,
    /// The bytes by which every buffer misses a cache line.
    pub offset: usize,
}

impl Case {
    /// `op/name`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.op, self.name)
    }

    pub fn forward_op(&self) -> &str {
        self.op.trim_end_matches("_backward")
    }

    pub fn is_backward(&self) -> bool {
        self.op != self.forward_op()
    }

    /// The dtypes of the forward pass's inputs and outputs.
    pub fn dtypes(&self) -> Result<(DType, DType)> {
        let find = |name: &String| {
            let found = DType::ALL.iter().copied().find(|dtype| dtype.to_string() == *name);
            found.ok_or_else(|| format!("{}: there is no dtype {name:?}", self.id()))
        };
        Ok((find(&self.dtype)?, find(self.out_dtype.as_ref().unwrap_or(&self.dtype))?))
    }

    /// The same case with its outermost axis `factor` times as long.
    pub fn scaled(mut self, factor: usize) -> Self {
        let outermost = |shape: &[usize]| (shape.len(), shape.first().copied());
        let longest = self.shapes.iter().map(|shape| outermost(shape)).max();
        let is_concat = self.forward_op() == "concat";
        for shape in self.shapes.iter_mut().filter(|shape| !shape.is_empty()) {
            // An operand that is broadcast along the axis stays as it is.
            if is_concat || Some(outermost(shape)) == longest {
                shape[0] *= factor;
            }
        }
        if self.axis == Some(0) {
            self.sizes.iter_mut().for_each(|size| *size *= factor);
        }
        self
    }
}

/// Everything that is set, on one line.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ok(Value::Object(fields)) = serde_json::to_value(self) else { return Err(fmt::Error) };
        write!(f, "{} {}", self.id().trim_end_matches('/'), self.dtype)?;
        self.out_dtype.iter().try_for_each(|dtype| write!(f, "->{dtype}"))?;
        write!(f, " {}", fields["shapes"])?;
        let unset = serde_json::to_value(Self::default()).map_err(|_| fmt::Error)?;
        let shown = ["name", "op", "dtype", "out_dtype", "shapes"];
        let mut rest = fields.iter().filter(|&(key, value)| unset[key] != *value);
        rest.try_for_each(|(key, value)| match value {
            _ if shown.contains(&key.as_str()) => Ok(()),
            Value::Bool(_) => write!(f, " {key}"),
            Value::String(text) => write!(f, " {key}={text}"),
            _ => write!(f, " {key}={value}"),
        })
    }
}
