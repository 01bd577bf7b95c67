//! The traits that every operator implements.

use alloc::{sync::Arc, vec::Vec};
use core::{any::Any, fmt};

use super::{Placement, Signature};
use crate::error::{Result, ensure, error};
use crate::memory::{try_collect, try_copy, try_push, try_vec};
use crate::tensor::{DType, Dims, Region, Spec, Specs};
use crate::work::{Builtin, Wanted};

/// Which computation of an operator is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Pass {
    /// The whole output, from the whole inputs.
    Forward,
    /// The inputs' gradients: see [`Backward`](super::Backward).
    Backward,
    /// One box of the output, from its receptive fields: see [`Tile`](super::Tile).
    Tile,
}

/// Anything that can be planned: a [`Forward`] operator, its [`Backward`](super::Backward) pass, or
/// a [`Tile`](super::Tile) of it. The trait is sealed: implement [`Custom`](super::Custom) for an
/// operator of your own.
#[expect(private_bounds, reason = "seals the trait, and keeps the methods behind it private")]
pub trait Operator: Definition + Erase + Clone {
    /// The operator's name, as in messages and in the registry.
    const NAME: &'static str;
    /// Which of the operator's computations this type stands for.
    const PASS: Pass;
}

/// An operator in the forward direction. The trait is sealed.
pub trait Forward: Operator {
    /// The operator's name, and the roles of its tensors.
    fn signature(&self) -> &Signature {
        self.rules().declared()
    }

    /// The shape of each output, for inputs of the given shapes.
    ///
    /// # Errors
    /// If the shapes or the attributes are invalid, or an output's size overflows.
    fn output_shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        specs_of(inputs)
            .and_then(|inputs| self.rules().shapes(Specs::Planned(&inputs)))
            .map_err(|error| error.within(self.id()))
    }

    /// The smallest box of each input that `region` of output number `output` depends on.
    ///
    /// An input that the region does not depend on gets an empty box.
    ///
    /// ```
    /// use oplane::{AvgPool, Forward, Region};
    ///
    /// let pool = AvgPool::new([3]).strides([2]);
    /// let region = Region::new([0, 0, 1], [1, 8, 2])?;
    /// let fields = pool.receptive_fields(&[&[1, 8, 32]], 0, &region)?;
    /// assert_eq!(fields, [Region::new([0, 0, 2], [1, 8, 5])?]);
    /// # Ok::<(), oplane::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Self::output_shapes`]; also if there is no such output, or the region has the wrong
    /// rank, has a size of zero or reaches past the output.
    fn receptive_fields(
        &self,
        inputs: &[&[usize]],
        output: usize,
        region: &Region,
    ) -> Result<Vec<Region>> {
        specs_of(inputs)
            .and_then(|inputs| {
                checked_fields(self.rules(), Specs::Planned(&inputs), output, region)
            })
            .map_err(|error| error.within(self.id()))
    }
}

/// Specs for questions that only shapes decide.
pub(super) fn specs_of(shapes: &[&[usize]]) -> Result<Vec<Spec>> {
    try_collect(shapes.iter().map(|shape| Spec::new(DType::U8, shape)))
}

fn checked_fields(
    op: &dyn Rules,
    inputs: Specs<'_>,
    output: usize,
    region: &Region,
) -> Result<Vec<Region>> {
    let shapes = op.shapes(inputs)?;
    let shape = shapes.get(output).ok_or_else(|| {
        error!(Argument, "there is no output {output}, expected one below {}", shapes.len())
    })?;
    region.check_within(shape)?;
    if let Some(axis) = region.size().iter().position(|&size| size == 0) {
        return Err(error!(Argument, "the box has size 0 on axis {axis}, expected at least 1"));
    }
    let mut fields = try_vec(inputs.len())?;
    op.fields(inputs, output, region, &mut |field| fields.push(field))?;
    Ok(fields)
}

/// An operator's name and pass, which key the registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct OperatorId {
    pub(crate) pass: Pass,
    pub(crate) name: &'static str,
}

impl OperatorId {
    pub(crate) const fn of<O: Operator>() -> Self {
        Self { name: O::NAME, pass: O::PASS }
    }
}

impl fmt::Display for OperatorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.pass {
            Pass::Forward => "",
            Pass::Backward => " backward",
            Pass::Tile => " tile",
        };
        write!(f, "{}{suffix}", self.name)
    }
}

/// What planning needs from anything that it plans.
pub(crate) trait Definition: Any + fmt::Debug + Send + Sync {
    fn id(&self) -> OperatorId;

    /// Validates a call. On success there is an input and an output.
    fn check(&self, inputs: Specs<'_>, outputs: Specs<'_>) -> Result<()>;

    /// The forward operator that this is, or that this wraps.
    fn rules(&self) -> &dyn Rules;

    /// Whether the output may be written over an input that has its spec.
    fn has_in_place_form(&self) -> bool {
        self.id().pass != Pass::Backward && self.rules().declared().runs_in_place()
    }

    /// Where a tile lies in the whole computation.
    fn placement(&self) -> Option<&Arc<Placement>> {
        None
    }

    /// The forward inputs whose gradients are the outputs.
    fn wanted(&self) -> Wanted {
        Wanted::ALL
    }

    /// The input and the output whose dtypes key the registry, in a valid call.
    #[inline]
    fn key<'a>(&self, inputs: Specs<'a>, outputs: Specs<'a>) -> [&'a Spec; 2] {
        let is_backward = self.id().pass == Pass::Backward;
        [
            inputs.get(if is_backward { 0 } else { self.rules().declared().key_input() }),
            outputs.get(0),
        ]
    }
}

/// Forgetting an operator's type, and getting it back.
pub(crate) trait Erase: Sized {
    fn erase(&self) -> Arc<dyn Definition>;

    /// The operator that `op` is, or the part of it that is forward. `None` if it is another.
    fn recover(op: &dyn Definition) -> Option<Self>;
}

impl<O: Rules + Clone> Erase for O {
    fn erase(&self) -> Arc<dyn Definition> {
        Arc::new(self.clone())
    }

    fn recover(op: &dyn Definition) -> Option<Self> {
        (op.rules() as &dyn Any).downcast_ref().cloned()
    }
}

/// Receives the shape of each output in turn.
pub(crate) type EachShape<'a> = &'a mut dyn FnMut(&[usize]) -> Result<()>;

/// Receives the receptive field in each input in turn.
pub(crate) type EachField<'a> = &'a mut dyn FnMut(Region);

pub(crate) trait Declared {
    fn declared(&self) -> &'static Signature;
}

/// The rules of one forward operator. Results go to callbacks, so that nothing is allocated.
pub(crate) trait Rules: Declared + Builtin + Any + fmt::Debug + Send + Sync {
    /// Validates the attributes and the input shapes, and infers the output shapes.
    fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()>;

    /// Finds the receptive fields of a non-empty `region` inside an output, for valid `inputs`.
    fn fields(
        &self,
        inputs: Specs<'_>,
        output: usize,
        region: &Region,
        each: EachField<'_>,
    ) -> Result<()>;

    /// A size that no field in input number `input` exceeds, wherever a non-empty box of `size` lies
    /// in the first output. It must not shrink as `size` grows.
    fn largest_field(&self, inputs: Specs<'_>, input: usize, _size: &[usize]) -> Result<Dims> {
        Ok(inputs.get(input).shape().into())
    }

    /// The box of the first output that is a plain copy of a box of input number `input`, if any is.
    fn copied_box(&self, _inputs: Specs<'_>, _input: usize) -> Result<Option<Region>> {
        Ok(None)
    }

    /// Validates the shapes of a call.
    fn check_shapes(&self, inputs: Specs<'_>, outputs: Specs<'_>, role: &str) -> Result<()> {
        let mut count = 0;
        self.infer(inputs, &mut |expected| {
            if count < outputs.len() {
                check_shape(outputs.get(count), expected, role, count)?;
            }
            count += 1;
            Ok(())
        })?;
        ensure!(
            outputs.len() == count,
            Argument,
            "found {} {role}s, expected {count}",
            outputs.len()
        );
        Ok(())
    }

    /// Validates any attribute that the first output's dtype must suit.
    fn check_result_dtype(&self, _dtype: DType) -> Result<()> {
        Ok(())
    }

    /// How many outputs a tile computes, starting with the first.
    fn outputs_per_tile(&self) -> usize {
        1
    }

    /// A bit for each axis of the output that a graph's tiles must have whole. `None` if it may not run in tiles.
    fn uncut_axes(&self) -> Option<u64> {
        Some(0)
    }

    /// The rank that keys the registry, given the tensors' rank.
    fn key_rank(&self, rank: usize) -> usize {
        rank
    }

    /// The headroom, in elements, that the output needs over an input.
    fn protected(&self, input: &Spec, _output: &Spec) -> usize {
        if self.declared().runs_in_place() { 0 } else { input.len() }
    }
}

impl dyn Rules {
    pub(crate) fn shapes(&self, inputs: Specs<'_>) -> Result<Vec<Vec<usize>>> {
        let mut shapes = Vec::new();
        self.infer(inputs, &mut |shape| {
            Spec::new(DType::U8, shape).and_then(|_| try_push(&mut shapes, try_copy(shape)?))
        })?;
        Ok(shapes)
    }
}

impl<O: Rules> Definition for O {
    #[inline]
    fn id(&self) -> OperatorId {
        OperatorId { name: self.declared().name(), pass: Pass::Forward }
    }

    #[inline]
    fn check(&self, inputs: Specs<'_>, outputs: Specs<'_>) -> Result<()> {
        self.check_shapes(inputs, outputs, "output")?;
        self.declared().check_dtypes(inputs, outputs)?;
        self.check_result_dtype(outputs.get(0).dtype())
    }

    fn rules(&self) -> &dyn Rules {
        self
    }
}

#[inline]
pub(super) fn check_shape(spec: &Spec, expected: &[usize], role: &str, index: usize) -> Result<()> {
    let found = spec.shape();
    let same = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| a == b);
    ensure!(same, Shape, "{role} {index} has shape {found:?}, expected {expected:?}");
    Ok(())
}

/// Declares a forward operator, with its signature.
macro_rules! forward_operator {
    ($operator:ty, $signature:expr) => {
        impl $crate::ops::Operator for $operator {
            const NAME: &'static str = $signature.name();
            const PASS: $crate::ops::Pass = $crate::ops::Pass::Forward;
        }

        impl $crate::ops::Forward for $operator {}

        impl $crate::ops::Declared for $operator {
            #[inline]
            fn declared(&self) -> &'static $crate::ops::Signature {
                const { &$signature }
            }
        }
    };
}

pub(super) use forward_operator;
