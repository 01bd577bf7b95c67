//! A node, planned for its whole tensors.

use alloc::{boxed::Box, vec::Vec};
use core::fmt;

use super::node::{Home, Node, Tensor, in_step};
use crate::backend::Kernel;
use crate::cpu::{Fused, Planned};
use crate::error::Result;
use crate::kernels::simd::Tier;
use crate::memory::try_vec;
use crate::ops::Pass;
use crate::plan::Plan;
use crate::tensor::{Dims, RawView, Region, Spec, Specs};

/// The most views that a run gathers on the stack for one unit.
pub(super) const MAX_VIEWS: usize = 33;

pub(super) struct Unit {
    pub(super) node: Node,
    pub(super) kernel: UnitKernel,
    /// The input that may be handed over tile by tile.
    pub(super) feed: Option<Feed>,
}

pub(super) enum UnitKernel {
    BuiltIn(Box<Planned>),
    Foreign(Plan),
}

/// An input that is all of an earlier unit's one output, which nothing else reads.
pub(super) struct Feed {
    pub(super) producer: usize,
    input: usize,
    /// For each axis of the input the producer's, unless the two are alike. `None` for a unit axis.
    axes: Option<Dims<Option<u8>>>,
    /// The box of the output that is this input unchanged, if there is one.
    copied_box: Option<Region>,
}

/// Plans each node.
pub(super) fn units(
    nodes: Vec<Node>,
    tensors: &[Tensor],
    tier: Tier,
    threads: usize,
) -> Result<Vec<Unit>> {
    // For each tensor: how many views there are of it, and the last unit that wrote it.
    let mut uses = try_vec(tensors.len())?;
    uses.resize(tensors.len(), (0, None));
    nodes.iter().flat_map(|node| &node.tensors).for_each(|&tensor| uses[tensor].0 += 1);
    let mut units = try_vec::<Unit>(nodes.len())?;
    for mut node in nodes {
        let kernel = match node.foreign.take() {
            Some(plan) => UnitKernel::Foreign(plan),
            None => {
                let planned = Planned::new(&*node.op, node.specs(), tier, threads);
                UnitKernel::BuiltIn(Box::new(
                    planned.map_err(|error| in_step(node.number)(error.within(node.names[0])))?,
                ))
            }
        };
        if matches!(&kernel, UnitKernel::BuiltIn(planned) if planned.does_nothing()) {
            continue;
        }
        let mut unit = Unit { node, kernel, feed: None };
        for input in 0..unit.uncut_axes().map_or(0, |_| unit.node.inputs) {
            let (tensor, bytes) =
                (unit.node.tensors[input], |input: usize| unit.node.views[input].spec.bytes());
            let is_larger = unit.feed.as_ref().is_none_or(|feed| bytes(input) > bytes(feed.input));
            if let (2, Some(producer), Home::Scratch, true) =
                (uses[tensor].0, uses[tensor].1, tensors[tensor].home, is_larger)
            {
                unit.feed = Feed::new((producer, &units[producer]), &unit.node, input)?
                    .or(unit.feed.take());
            }
        }
        unit.node.tensors[unit.node.inputs..]
            .iter()
            .for_each(|&tensor| uses[tensor].1 = Some(units.len()));
        units.push(unit);
    }
    Ok(units)
}

impl Feed {
    fn new((producer, source): (usize, &Unit), node: &Node, input: usize) -> Result<Option<Self>> {
        let (made, read) = (&source.node.views[source.node.inputs], &node.views[input]);
        if source.uncut_axes() != Some(0)
            || made.ptr != read.ptr
            || made.spec.len() != read.spec.len()
        {
            return Ok(None);
        }
        let (rules, [made_axes, read_axes]) = (
            node.op.rules(),
            [made, read].map(|view| view.spec.shape().iter().zip(view.spec.strides())),
        );
        if made.spec == read.spec {
            let copied_box = rules.copied_box(node.specs()[0], input)?;
            let copied_box = copied_box.filter(|_| node.output().dtype() == read.spec.dtype());
            return Ok(Some(Self { producer, input, axes: None, copied_box }));
        }
        let source_of = |own: (&usize, &isize)| match own.0 {
            1 => Some(None),
            _ => made_axes.clone().position(|axis| axis == own).map(|axis| Some(axis as u8)),
        };
        // A program takes any order of the axes, and has no use for its place in the whole.
        let is_program = node.is::<Fused>().is_some() || rules.as_fusable().is_some();
        let axes = read_axes.map(source_of).collect::<Option<_>>().filter(|_| is_program);
        Ok(axes.map(|axes| Self { producer, input, axes: Some(axes), copied_box: None }))
    }
}

impl Unit {
    pub(super) fn kernel(&self) -> &dyn Kernel {
        match &self.kernel {
            UnitKernel::BuiltIn(planned) => &**planned,
            UnitKernel::Foreign(plan) => &*plan.0.kernel,
        }
    }

    /// A plug-in is not asked again, since it might change its answer.
    pub(super) fn scratch_bytes(&self) -> usize {
        match &self.kernel {
            UnitKernel::BuiltIn(planned) => planned.scratch_bytes(),
            UnitKernel::Foreign(plan) => plan.scratch_bytes(),
        }
    }

    pub(super) fn inputs(&self) -> Specs<'_> {
        self.node.specs()[0]
    }

    pub(super) fn output(&self) -> &Spec {
        self.node.output()
    }

    /// A bit for each axis that a tile must have whole. `None` if it cannot run in tiles.
    pub(super) fn uncut_axes(&self) -> Option<u64> {
        let Self { node, kernel, .. } = self;
        let is_plain =
            matches!(kernel, UnitKernel::BuiltIn(_)) && node.op.id().pass == Pass::Forward;
        node.op
            .rules()
            .uncut_axes()
            .filter(|_| is_plain && node.outputs() == 1 && !node.output().is_empty())
    }

    /// The input that tiles hand over. In the first unit of a stage it is one like the others.
    pub(super) fn fed_input(&self) -> usize {
        self.feed.as_ref().map_or(0, |feed| feed.input)
    }

    /// Whether a tile's result may be written over what it is fed.
    pub(super) fn can_run_in_place(&self) -> bool {
        self.node.op.has_in_place_form()
            && self.axes().is_none()
            && self.inputs().get(self.fed_input()) == self.output()
    }

    pub(super) fn copied_box(&self) -> Option<&Region> {
        self.feed.as_ref()?.copied_box.as_ref()
    }

    fn axes(&self) -> Option<&[Option<u8>]> {
        self.feed.as_ref()?.axes.as_deref()
    }

    /// The box of the fed input that `region` of the output depends on.
    pub(super) fn field(&self, region: &Region) -> Result<Region> {
        let (mut inputs, mut found) = (0.., Region::default());
        self.node.op.rules().fields(self.inputs(), 0, region, &mut |field| {
            if inputs.next() == Some(self.fed_input()) {
                found = field;
            }
        })?;
        Ok(found)
    }

    /// A size that holds the field in an input of any box of `size`, and is not empty.
    pub(super) fn largest_field(&self, input: usize, size: &[usize]) -> Result<Dims> {
        let mut field = self.node.op.rules().largest_field(self.inputs(), input, size)?;
        field.iter_mut().for_each(|len| *len = (*len).max(1));
        Ok(field)
    }

    /// A box of the fed input, on the axes of the `producer`'s output.
    pub(super) fn in_producer(&self, producer: &Self, field: Region) -> Region {
        let Some(axes) = self.axes() else { return field };
        let mut region = Region::whole(producer.output().shape());
        for (axis, source) in axes.iter().enumerate() {
            source.iter().for_each(|&source| region.set_range(source.into(), field.range(axis)));
        }
        region
    }

    /// The size of the `producer`'s tiles, for tiles of `size`.
    pub(super) fn producer_size(&self, producer: &Self, size: &[usize]) -> Result<Dims> {
        let field = self.largest_field(self.fed_input(), size)?;
        Ok(if self.axes().is_none() {
            field
        } else {
            self.in_producer(producer, Region::whole(field)).size().into()
        })
    }

    /// A tile of the producer's output, on the axes of the fed input.
    pub(super) fn as_fed(&self, tile: RawView) -> Result<RawView> {
        let Some(axes) = self.axes() else { return Ok(tile) };
        let (mut shape, mut strides) = (Dims::new(), Dims::new());
        for source in axes {
            shape.push(source.map_or(1, |axis| tile.spec.shape()[usize::from(axis)]));
            strides.push(source.map_or(0, |axis| tile.spec.strides()[usize::from(axis)]));
        }
        Ok(tile.with_spec(Spec::strided(tile.spec.dtype(), shape, strides)?))
    }
}

/// The recorded steps that it stands for.
impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, rest @ ..] = &self.node.names[..] else { return Ok(()) };
        if rest.is_empty() {
            return write!(f, "{first}");
        }
        write!(f, "({first}")?;
        rest.iter().try_for_each(|name| write!(f, " + {name}"))?;
        f.write_str(" fused)")
    }
}
