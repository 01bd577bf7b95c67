//! The reductions, as programs that fold.

use super::pool::kernel_rounding;
use super::program::{Base, Builder, Fill, Operand, domain, schedule};
use crate::error::{Result, ensure};
use crate::kernels::loops::PerAxis;
use crate::kernels::program::formulas::{
    Div, Flipped, HighHalf, MatchedShare, RoundedQuotient, WideMean,
};
use crate::kernels::program::{Program, Value};
use crate::ops::{ArgMax, ArgMin, AxisSet, ReduceMax, ReduceMean, ReduceMin, ReduceSum, Reduction};
use crate::tensor::{DType, Scalar};
use crate::work::{Builtin, Domain, EachWork, Fusable, Site, Task, Values};

/// The most integers in a mean that floats cannot hold.
const MOST_WIDE_TERMS: u64 = 1 << 31;

/// A shorter row is one part, which one pass would search as often as two do.
const LONG_SEARCH: usize = 4 << 10;

/// The tensors of a reduction, whichever the pass.
struct Sides<'a> {
    task: &'a Task<'a>,
    shape: &'a [usize],
    axes: AxisSet,
    /// The input, or its gradient.
    whole: Operand,
    /// The output, or its gradient.
    reduced: Operand,
}

impl<'a> Sides<'a> {
    fn new(reduction: &Reduction, task: &'a Task<'a>) -> Result<Self> {
        let [input, output] = [task.inputs, task.outputs].map(|specs| specs.get(0));
        let (mut whole, mut reduced) =
            (Operand::input(task, 0, input.rank()), Operand::output(task, 0, output.rank()));
        if task.is_backward {
            (whole, reduced) = (reduced, whole);
        }
        let shape = if task.is_backward { output } else { input }.shape();
        reduced.strides = reduction
            .output_axes(shape.len())?
            .map(|own| own.map_or(0, |own| reduced.strides[own]))
            .collect();
        // The kernels order bools as bytes.
        if whole.dtype == DType::Bool {
            [&mut whole, &mut reduced]
                .into_iter()
                .filter(|side| side.dtype == DType::Bool)
                .for_each(|side| side.dtype = DType::U8);
        }
        Ok(Self { task, shape, axes: reduction.axes(shape.len())?, whole, reduced })
    }

    fn count(&self) -> usize {
        self.axes.count(self.shape)
    }

    /// Whether an axis is reduced, and contiguous in the input.
    fn runs_along(&self, axis: usize) -> bool {
        self.axes.has(axis) && self.whole.strides[axis].unsigned_abs() == self.whole.dtype.size()
    }

    fn site(&self) -> Site {
        Site { count: self.count(), per_row: 1, result: self.reduced.dtype, ..Site::new(self.task) }
    }

    /// Writes `result` of the input's elements for each row, or `empty` if they have none.
    fn forward(
        &self,
        empty: Scalar,
        result: &dyn Fn(&mut Builder<'_>, Value) -> Value,
        each: EachWork<'_>,
    ) -> Result<()> {
        if self.count() == 0 {
            return each(&Fill::new(0, empty.cast(self.reduced.dtype)?));
        }
        let write = |builder: &mut Builder<'_>| {
            let elements = builder.read(&self.whole);
            let value = result(builder, elements);
            builder.write(&self.reduced, value);
        };
        schedule(self.task, (self.shape, self.axes.0), &self.whole, &write, each)
    }

    /// Gives each element its row's gradient, divided by `divisor`.
    fn spread(&self, divisor: usize, each: EachWork<'_>) -> Result<()> {
        let write = |builder: &mut Builder<'_>| {
            let (mut value, work) = (builder.read(&self.reduced), self.site().work);
            if divisor > 1 {
                let divisor = builder.constant(work, divisor as f64);
                value = builder.apply(Div::KERNEL, work, &[value, divisor]);
            }
            builder.write(&self.whole, value);
        };
        schedule(self.task, (self.shape, 0), &self.whole, &write, each)
    }
}

fn sum(program: &mut Program, terms: Value, dtype: DType) -> Value {
    let terms = program.convert_terms(terms, dtype);
    program.sum(terms)
}

impl ReduceSum {
    fn total(&self, site: &Site, program: &mut Program, terms: Value) -> Value {
        sum(program, terms, if site.result.is_float() { site.work } else { site.result })
    }

    fn lower_sides(&self, sides: &Sides<'_>, each: EachWork<'_>) -> Result<()> {
        match sides.task.is_backward {
            true => sides.spread(1, each),
            false => sides.forward(
                0u8.into(),
                &|builder, terms| self.total(&sides.site(), builder, terms),
                each,
            ),
        }
    }
}

/// The dtype in which `terms` are added up for a mean.
fn mean_dtype(site: &Site, terms: DType) -> DType {
    // With three bits to spare, a float quotient is on the right side of every whole and every half.
    match 8 * terms.size() as u32 + site.count.next_power_of_two().ilog2() + 3 {
        _ if site.result.is_float() => site.work,
        ..=f32::MANTISSA_DIGITS => DType::F32,
        bits if bits <= f64::MANTISSA_DIGITS => DType::F64,
        _ => DType::I64,
    }
}

impl ReduceMean {
    fn total(&self, site: &Site, program: &mut Program, terms: Value) -> Value {
        let work = mean_dtype(site, terms.dtype);
        let total = sum(program, terms, work);
        let [count, rounding] =
            [site.count as f64, (kernel_rounding(self.rounding_mode()) as u8).into()]
                .map(|value| program.constant(work, value));
        match work {
            _ if site.result.is_float() => program.apply(Div::KERNEL, work, &[total, count]),
            DType::I64 => {
                let lanes = if terms.dtype == DType::U64 { DType::U64 } else { work };
                let halves = program.apply(HighHalf::KERNEL, lanes, &[terms]);
                let high = program.sum(halves);
                program.apply(WideMean::KERNEL, work, &[total, high, count, rounding])
            }
            _ => program.apply(RoundedQuotient::KERNEL, work, &[total, count, rounding]),
        }
    }

    fn lower_sides(&self, sides: &Sides<'_>, each: EachWork<'_>) -> Result<()> {
        let site @ Site { count, .. } = sides.site();
        if site.is_backward {
            return sides.spread(count, each);
        }
        ensure!(
            site.result.is_float() || count > 0,
            Shape,
            "shape {:?} is empty on a reduced axis, and integers have no NaN",
            sides.shape
        );
        ensure!(
            mean_dtype(&site, sides.whole.dtype).is_float() || count as u64 <= MOST_WIDE_TERMS,
            Shape,
            "the mean has {count} integers, expected at most 2^31"
        );
        sides.forward(f32::NAN.into(), &|builder, terms| self.total(&site, builder, terms), each)
    }
}

/// Each row's greatest element, or its least, in the working dtype.
fn extreme(program: &mut Program, elements: Value, is_least: bool) -> Value {
    let dtype = elements.dtype.working();
    // Flipping the sign of a float, or every bit of an integer, reverses the order. Flipping an integer's sign makes it unsigned.
    let (lanes, mask) = match (dtype, dtype.integer_range()) {
        (DType::F32 | DType::F64, _) => (dtype, if is_least { -0.0 } else { 0.0 }),
        (_, (0, _)) => (dtype, if is_least { -1.0 } else { 0.0 }),
        (_, (least, greatest)) => {
            (dtype.unsigned(), if is_least { greatest } else { least } as f64)
        }
    };
    let flips = program.constant(lanes, mask);
    let mut found = program.greatest(elements, flips);
    if mask.to_bits() != 0 {
        found = program.apply(Flipped::KERNEL, lanes, &[found, flips]);
    }
    program.convert(found, dtype)
}

fn lower_extreme(sides: &Sides<'_>, is_least: bool, each: EachWork<'_>) -> Result<()> {
    let task = sides.task;
    if !task.is_backward {
        let dtype = task.outputs.get(0).dtype();
        let empty = match (dtype.is_float(), dtype.integer_range()) {
            (true, _) => Scalar::from(if is_least { f32::INFINITY } else { f32::NEG_INFINITY }),
            (false, (least, greatest)) => {
                Scalar::wrapped(dtype, if is_least { greatest } else { least })
            }
        };
        return sides.forward(
            empty,
            &|builder, elements| extreme(builder, elements, is_least),
            each,
        );
    }
    let (input, work) = (Operand::input(task, 1, sides.shape.len()), sides.site().work);
    let write = |builder: &mut Builder<'_>| {
        let (x, grad, one) = (
            builder.read(&input),
            builder.read_per_row(&sides.reduced),
            builder.constant(work, 1.0),
        );
        let found = extreme(builder, x, is_least);
        let matches = builder.apply(MatchedShare::KERNEL, work, &[x, found, one]);
        let count = builder.sum(matches);
        let share = builder.apply(Div::KERNEL, work, &[grad, count]);
        let gradient = builder.apply(MatchedShare::KERNEL, work, &[x, found, share]);
        builder.write(&sides.whole, gradient);
    };
    schedule(task, (sides.shape, sides.axes.0), &input, &write, each)
}

fn lower_search(
    reduction: &Reduction,
    is_least: bool,
    task: &Task<'_>,
    each: EachWork<'_>,
) -> Result<()> {
    let sides = Sides::new(reduction, task)?;
    let (mut strides, mut stride) = (PerAxis::from_elem(0, sides.shape.len()), 1);
    for axis in (0..sides.shape.len()).rev().filter(|&axis| sides.axes.has(axis)) {
        (strides[axis], stride) = (stride, stride * sides.shape[axis] as isize);
    }
    let positions = Operand { base: Base::Zero, dtype: DType::I64, offset: 0, strides };
    let is_long = |axis| sides.runs_along(axis) && sides.shape[axis] >= LONG_SEARCH;
    let takes_one_pass = sides.whole.dtype.working() == DType::F32
        && u32::try_from(sides.count()).is_ok()
        && (0..sides.shape.len()).any(is_long);
    let search = |builder: &mut Builder<'_>, elements: Value| {
        let positions = builder.bind(&positions);
        if takes_one_pass {
            let flips = builder.constant(DType::F32, if is_least { -0.0 } else { 0.0 });
            return builder.first_greatest(elements, flips, positions);
        }
        let found = extreme(builder, elements, is_least);
        builder.first_match(elements, found, positions)
    };
    sides.forward(0u8.into(), &search, each)
}

/// Bools are left out, since the kernels take them as bytes, and so are means that planning may refuse.
fn reduction_domain(reduction: &Reduction, task: &Task<'_>) -> Option<Domain> {
    let sides = Sides::new(reduction, task).ok()?;
    let is_plain =
        task.inputs.get(0).dtype() != DType::Bool && sides.count() as u64 <= MOST_WIDE_TERMS;
    let is_innermost = (0..sides.shape.len()).any(|axis| sides.runs_along(axis));
    let site = Site { is_innermost, ..sides.site() };
    let loops = (sides.shape, sides.axes.0);
    (is_plain && !task.is_backward)
        .then(|| domain(loops, &mut [sides.whole, sides.reduced].into_iter(), site))
}

macro_rules! extremes {
    ($($op:ident, $search:ident: $is_least:literal;)+) => {$(
        impl $op {
            fn total(&self, _: &Site, program: &mut Program, elements: Value) -> Value {
                extreme(program, elements, $is_least)
            }

            fn lower_sides(&self, sides: &Sides<'_>, each: EachWork<'_>) -> Result<()> {
                lower_extreme(sides, $is_least, each)
            }
        }

        impl Builtin for $search {
            fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
                lower_search(&self.reduction, $is_least, task, each)
            }
        }
    )+};
}

extremes! {
    ReduceMax, ArgMax: false;
    ReduceMin, ArgMin: true;
}

macro_rules! reductions {
    ($($op:ident),+) => {$(
        impl Builtin for $op {
            fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
                self.lower_sides(&Sides::new(&self.reduction, task)?, each)
            }

            fn as_fusable(&self) -> Option<&dyn Fusable> {
                Some(self)
            }
        }

        impl Fusable for $op {
            fn domain(&self, task: &Task<'_>) -> Option<Domain> {
                reduction_domain(&self.reduction, task)
            }

            fn emit(&self, site: &Site, program: &mut Program, inputs: &[Value]) -> Values {
                Values::from_slice(&[self.total(site, program, inputs[0])])
            }
        }
    )+};
}

reductions!(ReduceSum, ReduceMean, ReduceMax, ReduceMin);
