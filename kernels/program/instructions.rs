//! What a program computes.

use core::ptr;

use smallvec::SmallVec;

use super::{FoldKernel, Lookup, MapKernel, entries};
use crate::kernels::DType;
use crate::kernels::loops::formula::MAX_ARITY;
use crate::kernels::movement::next_dtype;

/// The operands of a program's nest. All but the last may be tensors.
pub const OPERANDS: usize = 12;

/// The most instructions that a program can be scheduled with.
pub const MAX_INSTRUCTIONS: usize = 40;

/// The result of an instruction. Integers of one width may share it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value {
    index: u16,
    pub dtype: DType,
}

pub(super) type Inputs = SmallVec<[Value; MAX_ARITY]>;

impl Value {
    pub(super) fn index(self) -> usize {
        self.index.into()
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Opcode {
    Load(usize),
    /// An operand whose addresses are numbers, and no memory.
    Positions(usize),
    /// A [pattern](DType::pattern).
    Constant(u64),
    Convert,
    /// One element of each row: the first that is visited.
    First,
    Map(&'static MapKernel),
    Fold(&'static FoldKernel),
    Store(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Instruction {
    pub opcode: Opcode,
    inputs: [Value; MAX_ARITY],
    arity: u8,
    pub dtype: DType,
    /// Whether it runs once for each row, and not for each element.
    pub is_per_row: bool,
    /// How many folds must have ended before it can run, one after another.
    pub pass: u8,
}

impl Instruction {
    pub fn inputs(&self) -> &[Value] {
        &self.inputs[..self.arity.into()]
    }

    /// Computes the same value in another way.
    pub fn replace(&mut self, opcode: Opcode, inputs: &[Value]) {
        (self.opcode, self.arity) = (opcode, inputs.len() as u8);
        self.inputs[..inputs.len()].copy_from_slice(inputs);
    }

    /// Whether its result is whole only when the row's last block is done.
    pub fn ends_pass(&self) -> bool {
        matches!(self.opcode, Opcode::Fold(_))
    }

    fn repeats(&self, other: &Self) -> bool {
        let is_alike = match (self.opcode, other.opcode) {
            (Opcode::Constant(own), Opcode::Constant(others)) => own == others,
            (Opcode::Load(own), Opcode::Load(others)) => {
                own == others && self.is_per_row == other.is_per_row
            }
            (Opcode::Convert, Opcode::Convert) => true,
            (Opcode::Map(own), Opcode::Map(others)) => ptr::eq(own, others),
            _ => false,
        };
        is_alike && self.dtype == other.dtype && self.inputs() == other.inputs()
    }
}

/// Instructions, each of which reads only earlier ones. One that is repeated is kept once, and one whose result
/// reaches no store never runs.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub(super) instructions: SmallVec<[Instruction; MAX_INSTRUCTIONS]>,
}

impl Program {
    pub fn len(&self) -> usize {
        self.instructions.len()
    }

    pub fn folds(&self) -> usize {
        self.instructions.iter().filter(|instruction| instruction.ends_pass()).count()
    }

    /// Whether a formula on elements takes longer than moving its operands does.
    pub fn is_costly(&self) -> bool {
        let mut on_elements =
            self.instructions.iter().filter(|instruction| !instruction.is_per_row);
        on_elements.any(
            |instruction| matches!(instruction.opcode, Opcode::Map(kernel) if kernel.is_costly),
        )
    }

    fn push(&mut self, opcode: Opcode, values: &[Value], dtype: DType, is_per_row: bool) -> Value {
        let mut inputs = [Value { index: 0, dtype }; MAX_ARITY];
        inputs[..values.len()].copy_from_slice(values);
        let mut new =
            Instruction { opcode, inputs, arity: values.len() as u8, dtype, is_per_row, pass: 0 };
        for input in values.iter().map(|value| &self.instructions[value.index()]) {
            new.pass = new.pass.max(input.pass + u8::from(input.ends_pass()));
            new.is_per_row &= input.is_per_row || input.ends_pass();
        }
        // Such an instruction would run before the block that gives it its input.
        let reads_first = |value: &Value| {
            let input = &self.instructions[value.index()];
            matches!(input.opcode, Opcode::First) && input.pass == new.pass
        };
        debug_assert!(!(new.is_per_row && values.iter().any(reads_first)));
        new.is_per_row |= matches!(opcode, Opcode::First);
        let index =
            self.instructions.iter().position(|old| old.repeats(&new)).unwrap_or_else(|| {
                self.instructions.push(new);
                self.instructions.len() - 1
            });
        Value { index: index as u16, dtype }
    }

    pub fn load(&mut self, operand: usize, dtype: DType) -> Value {
        self.push(Opcode::Load(operand), &[], dtype, false)
    }

    /// Loads an operand that stands still on the folded axes.
    pub fn load_per_row(&mut self, operand: usize, dtype: DType) -> Value {
        self.push(Opcode::Load(operand), &[], dtype, true)
    }

    /// A value that the dtype can hold, or round.
    pub fn constant(&mut self, dtype: DType, value: f64) -> Value {
        self.push(Opcode::Constant(dtype.pattern_of(value)), &[], dtype, true)
    }

    /// A value, given by its bits.
    pub fn constant_bits(&mut self, dtype: DType, bits: u64) -> Value {
        self.push(Opcode::Constant(dtype.pattern(bits)), &[], dtype, true)
    }

    /// One element of each row. Only instructions on elements, and those that wait for a fold, may read it.
    pub fn first(&mut self, elements: Value) -> Value {
        self.push(Opcode::First, &[elements], elements.dtype, true)
    }

    /// Converts a float only as far as a sum in `dtype` needs, since sums read half floats as they are.
    pub fn convert_terms(&mut self, terms: Value, dtype: DType) -> Value {
        if terms.dtype.working() == dtype { terms } else { self.convert(terms, dtype) }
    }

    /// Converts as a cast does.
    pub fn convert(&mut self, mut value: Value, to: DType) -> Value {
        while value.dtype != to {
            let next = next_dtype(value.dtype, to);
            value = match value.dtype.shares_bits_with(to) {
                true => Value { dtype: to, ..value },
                false => self.push(Opcode::Convert, &[value], next, true),
            };
        }
        value
    }

    fn converted(&mut self, values: &[Value], dtypes: &[DType]) -> Inputs {
        assert_eq!(values.len(), dtypes.len(), "a kernel is given each of its inputs");
        values.iter().zip(dtypes).map(|(&value, &dtype)| self.convert(value, dtype)).collect()
    }

    /// Applies a formula's kernel for `dtype`, which the variant that is being run must have.
    pub fn apply(&mut self, formula: Lookup, dtype: DType, inputs: &[Value]) -> Value {
        self.map(built(formula((dtype, dtype))), inputs)
    }

    /// Applies a formula, to the inputs in the dtypes that it has.
    pub fn map(&mut self, kernel: &'static MapKernel, inputs: &[Value]) -> Value {
        let inputs = self.converted(inputs, kernel.inputs);
        self.push(Opcode::Map(kernel), &inputs, kernel.output, true)
    }

    pub(super) fn fold(&mut self, kernel: &'static FoldKernel, inputs: &[Value]) -> Value {
        let inputs = self.converted(inputs, kernel.inputs);
        self.push(Opcode::Fold(kernel), &inputs, kernel.combine.output, false)
    }

    /// The sum of each row, in the working dtype.
    pub fn sum(&mut self, terms: Value) -> Value {
        let source = self.instructions[terms.index()];
        match source.opcode {
            Opcode::Map(MapKernel { summed: Some(kernel), .. }) => {
                self.fold(kernel, source.inputs())
            }
            _ if terms.dtype.is_float() => self.fold(built(entries::sum(terms.dtype)), &[terms]),
            _ => self.fold(built(entries::wrapping_sum(terms.dtype)), &[terms]),
        }
    }

    /// The sum of the squares of each row of floats, in the working dtype.
    pub fn sum_of_squares(&mut self, terms: Value) -> Value {
        self.fold(built(entries::sum_of_squares(terms.dtype)), &[terms])
    }

    /// The greatest of each row, or NaN, once the bits in `mask` are flipped. Integers count as unsigned.
    pub fn greatest(&mut self, terms: Value, mask: Value) -> Value {
        self.fold(built(entries::greatest(terms.dtype)), &[terms, mask])
    }

    /// The greatest of each row of floats. With a NaN in the row, it is any of its elements or -inf.
    pub fn greatest_number(&mut self, terms: Value) -> Value {
        self.fold(built(entries::greatest_number(terms.dtype)), &[terms])
    }

    /// In each row, the least position of an element that equals the `wanted` one or is NaN. The operand that gives the
    /// `positions` starts at address zero.
    pub fn first_match(&mut self, terms: Value, wanted: Value, positions: usize) -> Value {
        self.search(built(entries::first_match(terms.dtype)), [terms, wanted], positions)
    }

    /// The position of the first [greatest](Self::greatest) of each row, in one pass. The terms must work in `f32`, and the
    /// positions fit 32 bits.
    pub fn first_greatest(&mut self, terms: Value, mask: Value, positions: usize) -> Value {
        let key = self.search(built(entries::least_key(DType::F32)), [terms, mask], positions);
        self.apply(super::formulas::LowHalf::KERNEL, DType::I64, &[key])
    }

    fn search(
        &mut self,
        kernel: &'static FoldKernel,
        inputs: [Value; 2],
        positions: usize,
    ) -> Value {
        let mut inputs = self.converted(&inputs, kernel.inputs);
        inputs.push(self.push(Opcode::Positions(positions), &[], DType::U8, false));
        self.push(Opcode::Fold(kernel), &inputs, DType::I64, false)
    }

    /// Stores a value, as a `dtype`. The operand must stand still on the folded axes if the value is one for each
    /// row, and on no axis otherwise.
    pub fn store(&mut self, operand: usize, dtype: DType, value: Value) {
        let value = self.convert(value, dtype);
        self.push(Opcode::Store(operand), &[value], dtype, true);
    }

    /// Stores a row's value in each of its elements.
    pub fn store_along_row(&mut self, operand: usize, value: Value) {
        self.push(Opcode::Store(operand), &[value], value.dtype, false);
    }

    /// Adds a float to an operand's value, and rounds once.
    pub fn accumulate(&mut self, operand: usize, dtype: DType, value: Value) {
        let source = self.instructions[value.index()];
        let before = self.push(
            Opcode::Load(operand),
            &[],
            dtype,
            source.ends_pass() || source.pass > 0 && source.is_per_row,
        );
        let work =
            if dtype == value.dtype || dtype == DType::F64 { dtype } else { value.dtype.working() };
        let total = self.map(super::add(work), &[before, value]);
        self.store(operand, dtype, total);
    }
}

fn built<K>(kernel: Option<K>) -> K {
    kernel.expect("a kernel is built for each variant that needs it")
}
