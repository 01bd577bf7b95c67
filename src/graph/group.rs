//! Neighbouring steps as one program.
//!
//! A group stays open until a step outside it reads one of its results. So no open group depends on another, any two
//! can be merged, and they run in the order that they are closed.

use alloc::{sync::Arc, vec::Vec};

use smallvec::SmallVec;

use super::draft::Draft;
use super::node::{Access, Home, Node};
use crate::cpu::{Fused, FusedStep, Slot};
use crate::error::Result;
use crate::kernels::loops::Nest;
use crate::kernels::program::{MAX_INSTRUCTIONS, OPERANDS, Program};
use crate::memory::{try_push, try_vec};
use crate::ops::{AxisSet, OperatorId};
use crate::tensor::{Dims, Scalar, Spec};
use crate::work::{Domain, Values};

/// With fewer elements, the steps are over before a program has bound its kernels.
pub(super) const LEAST_FUSED: usize = 32 << 10;

/// The longest rows that a block holds whole, if the lanes run along them and if they run across.
const LONGEST_ALONG: usize = 2048;
const LONGEST_ACROSS: usize = 64;

/// The shortest rows that lanes run along, and the fewest neighbouring rows that they run across.
const LEAST_ALONG: usize = 32;
const LEAST_ACROSS: usize = 16;

/// Longer rows compute a value again in each pass. From so many plain steps on, keeping it is cheaper.
const COSTLY: u8 = 4;

const MOST_PASSES: u8 = 8;

/// Fuses the steps that have at least so many elements. Returns the nodes in the order that they run in.
pub(super) fn fuse(draft: &mut Draft, least_elements: usize) -> Result<Vec<Node>> {
    let nodes = draft.take_nodes()?;
    let (mut reads, mut writers) = (try_vec(draft.tensors.len())?, try_vec(draft.tensors.len())?);
    reads.extend(draft.tensors.iter().map(|tensor| usize::from(tensor.home != Home::Scratch)));
    writers.resize(draft.tensors.len(), SmallVec::new());
    nodes
        .iter()
        .flat_map(|node| &node.tensors[..node.inputs])
        .for_each(|&tensor| reads[tensor] += 1);
    let (open, closed) = (try_vec(nodes.len())?, try_vec(nodes.len())?);
    let mut fuser = Fuser { reads, writers, open, closed };
    for node in nodes {
        let is_large = node.views.iter().any(|view| view.spec.len() >= least_elements);
        // A small step may yet be one for each row of a large group.
        let follows =
            node.tensors[..node.inputs].iter().any(|&tensor| !fuser.writers[tensor].is_empty());
        let group = (is_large || follows).then(|| Group::of(draft, &node)).flatten();
        fuser.add(node, group, is_large)?;
    }
    (0..fuser.open.len()).try_for_each(|group| fuser.close(group))?;
    Ok(fuser.closed)
}

/// Whether two orders of one shape differ as those of a batch of matrices and their transposes do, or less.
pub(super) fn is_matrix_turn([from, to]: [&Spec; 2]) -> bool {
    let mut nest = Nest::new();
    (0..from.rank())
        .for_each(|axis| nest.push(from.shape()[axis], [from.strides()[axis], to.strides()[axis]]));
    nest.follow(0);
    nest.axes.len() <= 3 && nest.axes.iter().rev().take(2).any(|axis| axis.strides[1].abs() == 1)
}

struct Fuser {
    /// For each tensor: how often it is read, and the groups that have written to it since it last was.
    reads: Vec<usize>,
    writers: Vec<SmallVec<[usize; 2]>>,
    /// Each with its last node. `None` once it is closed, or merged into a later one.
    open: Vec<Option<(Group, Node)>>,
    closed: Vec<Node>,
}

impl Fuser {
    fn add(&mut self, node: Node, mut group: Option<Group>, is_large: bool) -> Result<()> {
        let mut sources = Vec::new();
        for &tensor in &node.tensors[..node.inputs] {
            sources.extend(self.writers[tensor].drain(..));
        }
        // A step on one value for each row must learn of the rows first.
        for has_rows in [true, false] {
            for &source in &sources {
                let Some((earlier, _)) =
                    self.open[source].as_ref().filter(|open| (open.0.folded != 0) == has_rows)
                else {
                    continue;
                };
                match group.as_ref().and_then(|later| earlier.followed_by(later, &self.reads)) {
                    Some(merged) => (group, self.open[source]) = (Some(merged), None),
                    None => self.close(source)?,
                }
            }
        }
        let Some(group) = group.filter(|group| is_large || group.steps.len() > 1) else {
            return try_push(&mut self.closed, node);
        };
        for member in group.members.iter().filter(|member| member.is_stored(&self.reads)) {
            let writers = &mut self.writers[member.access.tensor];
            // That is often the group that this one has taken in.
            if writers.last().is_some_and(|&last| self.open.get(last).is_none_or(Option::is_none)) {
                writers.pop();
            }
            writers.push(self.open.len());
        }
        try_push(&mut self.open, Some((group, node)))
    }

    fn close(&mut self, group: usize) -> Result<()> {
        match self.open[group].take() {
            None => Ok(()),
            // A lone formula may need no blocks.
            Some((Group { steps, folded: 0, .. }, node)) if steps.len() == 1 => {
                try_push(&mut self.closed, node)
            }
            Some((group, last)) => {
                try_push(&mut self.closed, group.into_node(last.number, &self.reads)?)
            }
        }
    }
}

#[derive(Clone)]
struct Group {
    shape: Dims,
    /// A bit for each long axis that is folded.
    folded: u64,
    members: Vec<Member>,
    steps: Vec<(FusedStep, Cost)>,
}

/// A value that the program reads or makes.
#[derive(Clone)]
struct Member {
    /// It has the group's shape, and stands still where it is broadcast.
    access: Access,
    origin: Origin,
    is_per_row: bool,
    /// How many inputs of the group's steps it is.
    reads: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Read,
    Constant(Scalar),
    Made,
}

#[derive(Clone, Copy)]
struct Cost {
    name: OperatorId,
    instructions: usize,
    /// The passes over a row that must end before its results are known.
    passes: u8,
    weight: u8,
}

impl Member {
    fn is_stored(&self, reads: &[usize]) -> bool {
        self.origin == Origin::Made && self.reads < reads[self.access.tensor]
    }

    fn is_per_element(&self) -> bool {
        !self.is_per_row && !matches!(self.origin, Origin::Constant(_))
    }

    /// With length 1 where it stands still.
    fn compact(&self) -> Result<Access> {
        let spec = self.access.spec();
        let lens = spec
            .shape()
            .iter()
            .zip(spec.strides())
            .map(|(&len, &stride)| if stride == 0 { 1 } else { len });
        Ok(self.access.with(self.access.view.with_spec(Spec::strided(
            spec.dtype(),
            lens.collect::<Dims>(),
            spec.strides(),
        )?)))
    }
}

impl Group {
    /// `None` if the node is no program.
    fn of(draft: &Draft, node: &Node) -> Option<Self> {
        let op = node
            .op
            .rules()
            .as_fusable()
            .filter(|_| node.foreign.is_none() && node.op.placement().is_none())?;
        (!node.views.iter().any(|view| view.spec.is_empty())).then_some(())?;
        let Domain { shape, folded, strides, site } = op.domain(&draft.task(node))?;
        let folded = (0..shape.len())
            .filter(|&axis| shape[axis] > 1)
            .fold(0, |long, axis| long | folded & 1 << axis);

        let (mut program, mut inputs) = (Program::default(), Values::new());
        (0..node.inputs)
            .for_each(|input| inputs.push(program.load(input, node.views[input].spec.dtype())));
        for (value, output) in
            op.emit(&site, &mut program, &inputs).into_iter().zip(node.specs()[1].iter())
        {
            program.convert(value, output.dtype());
        }
        (folded != 0 || program.folds() == 0).then_some(())?;
        let passes = if folded == 0 {
            0
        } else if site.per_row != 0 {
            1
        } else {
            2
        };
        let weight = if program.is_costly() || passes > 1 { COSTLY } else { 1 };
        let cost =
            Cost { name: node.names[0], instructions: program.len() - node.inputs, passes, weight };

        let mut members = Vec::with_capacity(strides.len());
        for (index, mut strides) in strides.into_iter().enumerate() {
            let (access, output) = (node.access(index), index.checked_sub(node.inputs));
            let dtype = access.spec().dtype();
            strides.iter_mut().for_each(|stride| *stride >>= dtype.size().ilog2());
            let origin = match draft.tensors[access.tensor].home {
                _ if output.is_some() => Origin::Made,
                // A program has no loops for constants alone.
                Home::Constant(value) if members.iter().any(Member::is_per_element) => {
                    Origin::Constant(value)
                }
                _ => Origin::Read,
            };
            members.push(Member {
                access: access
                    .with(access.view.with_spec(Spec::strided(dtype, &shape, strides).ok()?)),
                origin,
                is_per_row: output.is_some_and(|output| site.per_row >> output & 1 == 1),
                reads: output.is_none().into(),
            });
        }
        let step = FusedStep {
            op: node.op.clone(),
            site,
            slots: (0..members.len() as u8).collect(),
            inputs: node.inputs,
        };
        Some(Self { shape, folded, members, steps: alloc::vec![(step, cost)] })
    }

    fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The same program over other loops, if its tensors' strides allow that.
    fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut group = Self { shape: shape.into(), ..self.clone() };
        for member in group.members.iter_mut().filter(|_| *self.shape != *shape) {
            member.access.view = member.access.view.reshape(shape).ok()?;
        }
        Some(group)
    }

    /// This lone formula, as one that runs once for each row of a group.
    fn per_row_of(&self, rows: &Self) -> Option<Self> {
        let is_folded = |axis: usize| AxisSet(rows.folded).has(axis);
        let kept: Dims = (0..rows.shape.len())
            .map(|axis| if is_folded(axis) { 1 } else { rows.shape[axis] })
            .collect();
        // A gradient may ignore the row's result, and only what follows from a fold runs once for each row.
        let is_formula = matches!(&self.steps[..], [(step, _)] if !step.site.is_backward);
        (is_formula && self.len() == kept.iter().product()).then_some(())?;
        let mut group = Self { shape: rows.shape.clone(), ..self.reshaped(&kept)? };
        for member in &mut group.members {
            (member.access.view, member.is_per_row) =
                (member.access.view.broadcast(&rows.shape).ok()?, true);
        }
        Some(group)
    }

    /// Both groups as one, if a program can hold them and that is worth it.
    fn followed_by(&self, later: &Self, reads: &[usize]) -> Option<Self> {
        let in_own_shape = || Some((self.clone(), later.reshaped(&self.shape)?));
        let in_later_shape = || Some((self.reshaped(&later.shape)?, later.clone()));
        let (mut merged, later) = match (self.folded, later.folded) {
            (1.., 0) if self.len() != later.len() => Some((self.clone(), later.per_row_of(self)?)),
            _ if self.len() != later.len() => None,
            (0, 0) => in_own_shape().or_else(in_later_shape),
            (0, _) => in_later_shape(),
            (_, 0) => in_own_shape(),
            (own, other) => (own == other && self.shape == later.shape).then(in_own_shape)?,
        }?;
        let (known, mut slots) = (merged.members.len(), SmallVec::<[u8; MAX_INSTRUCTIONS]>::new());
        for member in later.members {
            let is_made = |own: &Member| {
                own.origin == Origin::Made && own.access.tensor == member.access.tensor
            };
            let is_it = |own: &Member| {
                let is_read_alike =
                    own.origin == member.origin && own.is_per_row == member.is_per_row;
                member.origin != Origin::Made
                    && (is_read_alike || is_made(own))
                    && own.access == member.access
            };
            let slot = merged.members.iter().position(is_it);
            match slot {
                Some(slot) => merged.members[slot].reads += member.reads,
                // It is another view of what the group makes.
                None if member.origin != Origin::Made
                    && merged.members[..known].iter().any(is_made) =>
                {
                    return None;
                }
                None => merged.members.push(member),
            }
            slots.push(slot.unwrap_or(merged.members.len() - 1) as u8);
        }
        for (mut step, cost) in later.steps {
            step.slots.iter_mut().for_each(|slot| *slot = slots[usize::from(*slot)]);
            merged.steps.push((step, cost));
        }
        merged.folded |= later.folded;
        (merged.fits(reads) && merged.is_sound() && merged.turns_little(reads)).then_some(merged)
    }

    fn fits(&self, reads: &[usize]) -> bool {
        let count = |is_one: &dyn Fn(&Member) -> bool| {
            self.members.iter().filter(|member| is_one(member)).count()
        };
        let (given, stored) = (
            count(&|member| member.origin != Origin::Made),
            count(&|member| member.is_stored(reads)),
        );
        // One more may park a value.
        let instructions = self.steps.iter().map(|(_, cost)| cost.instructions).sum::<usize>()
            + given
            + stored
            + 1;
        instructions.max(self.members.len()) <= MAX_INSTRUCTIONS
            && count(&|member| member.origin == Origin::Read) + stored < OPERANDS
    }

    /// Whether each step on elements has some to read, and nothing costly is computed in several passes.
    fn is_sound(&self) -> bool {
        let is_along = self.steps.iter().any(|(step, _)| step.site.is_innermost);
        let is_long = AxisSet(self.folded).count(&self.shape)
            > if is_along { LONGEST_ALONG } else { LONGEST_ACROSS };
        let (mut passes, mut weights) = ([0; MAX_INSTRUCTIONS], [0u8; MAX_INSTRUCTIONS]);
        self.steps.iter().all(|(step, cost)| {
            let elements = || step.inputs().filter(|&slot| self.members[slot].is_per_element());
            let start = step.inputs().map(|slot| passes[slot]).max().unwrap_or(0);
            let (end, last_reading) = (start + cost.passes, start + cost.passes / 2);
            let repeats =
                elements().any(|slot| weights[slot] >= COSTLY && passes[slot] < last_reading);
            let weight = elements().map(|slot| weights[slot]).fold(cost.weight, u8::saturating_add);
            step.outputs().for_each(|slot| (passes[slot], weights[slot]) = (end, weight));
            let has_elements = match cost.passes > 0 || step.site.is_backward {
                true => step.inputs().take(1).all(|slot| self.members[slot].is_per_element()),
                false => elements().next().is_some(),
            };
            let is_per_row =
                cost.passes == 0 && step.outputs().all(|slot| self.members[slot].is_per_row);
            (has_elements || is_per_row) && !(repeats && is_long) && end <= MOST_PASSES
        })
    }

    /// Whether the program would transpose no more than its steps must, and nothing that its blocks are slow at.
    fn turns_little(&self, reads: &[usize]) -> bool {
        let is_tensor = |member: &&Member| member.origin == Origin::Read || member.is_stored(reads);
        let specs = self.members.iter().filter(is_tensor).map(|member| member.access.spec());
        let mut large = specs.filter(|spec| !spec.strides().contains(&0));
        let Some(first) = large.next() else { return true };
        let (order, is_folded) = (first.order(), |axis: usize| AxisSet(self.folded).has(axis));
        let Some(&innermost) = order.last() else { return true };
        let inside =
            order.iter().rev().take_while(|&&axis| is_folded(axis) == is_folded(innermost));
        let least = if is_folded(innermost) { LEAST_ALONG } else { LEAST_ACROSS };
        if self.folded != 0 && inside.map(|&axis| self.shape[axis]).product::<usize>() < least {
            // Short rows are transposed on their way in and out.
            let has_row_results = self.steps.iter().any(|(_, cost)| cost.passes > 1);
            return large.clone().count() <= has_row_results.into()
                && large.all(|spec| spec.order() == order);
        }
        large.all(|spec| {
            spec.strides()[innermost].abs() == first.strides()[innermost].abs()
                || (self.folded == 0 && is_matrix_turn([first, spec]))
        })
    }

    fn into_node(self, number: usize, reads: &[usize]) -> Result<Node> {
        let (mut inputs, mut outputs, mut slots) = (Vec::new(), Vec::new(), Vec::new());
        for member in &self.members {
            slots.push(match member.origin {
                Origin::Constant(value) => Slot::Constant(value),
                Origin::Read => Slot::Input { input: inputs.len(), is_per_row: member.is_per_row },
                Origin::Made => Slot::Result {
                    dtype: member.access.spec().dtype(),
                    output: member.is_stored(reads).then_some(outputs.len()),
                },
            });
            if member.origin == Origin::Read {
                inputs.push(member.compact()?);
            } else if member.is_stored(reads) {
                outputs.push(member.compact()?);
            }
        }
        let writes_elements =
            self.members.iter().any(|member| member.is_stored(reads) && !member.is_per_row);
        let (names, steps) = self.steps.into_iter().map(|(step, cost)| (cost.name, step)).unzip();
        let Self { shape, folded, .. } = self;
        let fused = Fused {
            shape,
            folded,
            slots,
            steps,
            uncut_axes: if writes_elements { folded } else { 0 },
        };
        let mut node =
            Node { names, ..Node::new(Arc::new(fused), number, [inputs.len(), outputs.len()])? };
        inputs.into_iter().chain(outputs).for_each(|access| node.push(access));
        Ok(node)
    }
}
