//! An operator as a part of a longer program.

use alloc::vec::Vec;

use smallvec::SmallVec;

use super::{Task, Wanted};
use crate::kernels::program::{Program, Value};
use crate::tensor::{DType, Dims};

pub(crate) type Values = SmallVec<[Value; 4]>;

/// An operator whose work is one program, which can as well read and give values as tensors.
pub(crate) trait Fusable {
    /// `None` if this call is no such program. No tensor is empty.
    fn domain(&self, task: &Task<'_>) -> Option<Domain>;

    /// Appends the instructions, and returns each output, which is yet to be converted to its dtype.
    fn emit(&self, site: &Site, program: &mut Program, inputs: &[Value]) -> Values;
}

/// The loops of a call.
pub(crate) struct Domain {
    pub(crate) shape: Dims,
    /// A bit for each axis that is folded.
    pub(crate) folded: u64,
    /// Of each input and then each output, in bytes.
    pub(crate) strides: Vec<Dims<isize>>,
    pub(crate) site: Site,
}

/// What a call's instructions depend on, besides its operator and its inputs' dtypes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub(crate) is_backward: bool,
    pub(crate) wanted: Wanted,
    /// The first output's dtype, and the one that floats are worked on in.
    pub(crate) result: DType,
    pub(crate) work: DType,
    /// The elements in a row.
    pub(crate) count: usize,
    /// A bit for each output that has one value for each row.
    pub(crate) per_row: u8,
    /// Whether the rows are long, and the first input is contiguous along them.
    pub(crate) is_innermost: bool,
    /// Whether many elements of a row have the same value of every other input.
    pub(crate) shares_parameters: bool,
    /// An operand of the working dtype that may hold something else until it is written.
    pub(crate) parking: Option<usize>,
}

impl Site {
    /// Of a call that has no rows.
    pub(crate) fn new(task: &Task<'_>) -> Self {
        let [input, result] = [task.inputs, task.outputs].map(|specs| specs.get(0).dtype());
        Self {
            is_backward: task.is_backward,
            wanted: task.wanted,
            result,
            work: if [input, result].contains(&DType::F64) { DType::F64 } else { DType::F32 },
            count: 1,
            per_row: 0,
            is_innermost: false,
            shares_parameters: false,
            parking: None,
        }
    }
}
