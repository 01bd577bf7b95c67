//! Rewrites that turn moves into the strides of other steps.

use alloc::vec::Vec;

use smallvec::SmallVec;

use super::draft::Draft;
use super::group::{LEAST_FUSED, is_matrix_turn};
use super::node::{Access, Home, Node};
use super::tiles::LEAST_ROW_BYTES;
use super::unit::MAX_VIEWS;
use crate::error::Result;
use crate::memory::try_collect;
use crate::ops::{Cast, Concat, Erase, Pass, Split, Transpose};
use crate::tensor::{Dims, Spec};

/// The most views of one result that are each computed on their own.
const MOST_SUNK: usize = 4;

/// The fewest neighbouring elements in a slice that cost no more to read than they do to compute.
const LEAST_SUNK_ROW: usize = 16;

impl Draft {
    /// Results are written to their places in larger tensors only if `places`, since tiles may need less memory.
    pub(super) fn rewrite(&mut self, places: bool) -> Result<()> {
        let recorded = self.nodes.len();
        for index in 0..recorded {
            self.view_moves(index)?;
        }
        let mut order = Vec::new();
        for index in (0..recorded).rev() {
            let first_new = self.nodes.len();
            self.sink_views(index)?;
            order.extend((first_new..self.nodes.len()).chain([index]));
        }
        for index in order {
            self.skip_copy(index, false);
            self.follow_output(index)?;
            self.cut_join(index, places)?;
        }
        Ok(())
    }

    /// A transpose is a copy of a view, and the parts of a split are views if their rows are long.
    fn view_moves(&mut self, index: usize) -> Result<()> {
        let Some(node) = self.built_in(index).filter(|node| node.op.id().pass != Pass::Tile) else {
            return Ok(());
        };
        let (source, is_backward) = (node.access(0), node.op.id().pass == Pass::Backward);
        if let Some(transpose) = node.is::<Transpose>() {
            let mut axes = transpose.resolve(source.spec().rank())?;
            if is_backward {
                axes.clone().into_iter().enumerate().for_each(|(to, from)| axes[from] = to);
            }
            let turned = source.with(source.view.permute(&axes)?);
            self.nodes[index] = Some(node.redone(Cast.erase(), &[turned], &[node.access(1)])?);
        } else if let Some(Join { whole: 0, parts, .. }) = Join::of(node)? {
            let outputs = node.tensors[1..].to_vec();
            let is_view = |(part, &tensor): (&Access, &usize)| {
                self.is_movable(tensor)
                    && self.tensors[tensor].spec.dtype() == part.spec().dtype()
                    && has_long_rows(part.spec())
            };
            if parts.iter().zip(&outputs).all(is_view) {
                // A part that has a view that cannot be moved is copied.
                let Some(node) = self.nodes[index].take() else { return Ok(()) };
                for (place, part) in parts.into_iter().enumerate() {
                    if !self.relocate(outputs[place], &part) {
                        self.add_node(node.redone(
                            Cast.erase(),
                            &[part],
                            &[node.access(1 + place)],
                        )?)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Has an elementwise step compute just the views of its result that are read, from those views of its inputs.
    fn sink_views(&mut self, index: usize) -> Result<()> {
        let Some(node) = self.built_in(index).filter(|node| node.outputs() == 1) else {
            return Ok(());
        };
        let (tensor, whole) = (node.tensors[node.inputs], node.output());
        if whole.len() < LEAST_FUSED
            || !self.is_movable(tensor)
            || *whole != self.tensors[tensor].spec
        {
            return Ok(());
        }
        let (mut views, mut reads) = (SmallVec::<[Access; MOST_SUNK]>::new(), Vec::new());
        for (place, reader) in self.uses(tensor).filter(|((own, _), _)| *own != index) {
            let view = reader.access(place.1);
            let known = views.iter().position(|other| *other == view);
            if !is_worth_sinking(view.spec(), whole.len())
                || (known.is_none() && views.len() == MOST_SUNK)
            {
                return Ok(());
            }
            reads.push((place, known.unwrap_or(views.len())));
            views.extend(known.is_none().then_some(view));
        }
        let domain = node.op.rules().as_fusable().and_then(|op| op.domain(&self.task(node)));
        let is_elementwise = domain.is_some_and(|domain| {
            domain.folded == 0
                && domain.site.per_row == 0
                && domain.site.count == 1
                && *domain.shape == *whole.shape()
        });
        if !is_elementwise
            || views.iter().map(|view| view.spec().len()).fold(0, usize::saturating_add)
                > whole.len()
        {
            return Ok(());
        }
        let mut operands = Vec::new();
        for (view, input) in views
            .iter()
            .flat_map(|view| (0..node.inputs).map(move |input| (view, node.access(input))))
        {
            let Some(seen) = view.applied_to(&input.with(input.view.broadcast(whole.shape())?))
            else {
                return Ok(());
            };
            operands.push(seen);
        }
        let Some(node) = self.nodes[index].take() else { return Ok(()) };
        for (number, (view, inputs)) in views.iter().zip(operands.chunks(node.inputs)).enumerate() {
            let result = self
                .add_tensor(Home::Scratch, Spec::new(view.spec().dtype(), view.spec().shape())?)?;
            reads
                .iter()
                .filter(|read| read.1 == number)
                .for_each(|read| self.set(read.0, result.clone()));
            self.add_node(node.redone(node.op.clone(), inputs, &[result])?)?;
        }
        Ok(())
    }

    /// Drops a copy, if its source can be computed in its place. Unless `only_in_order`, that may transpose long rows.
    pub(super) fn skip_copy(&mut self, index: usize, only_in_order: bool) {
        let is_copy = |node: &&Node| node.is::<Cast>().is_some() && node.op.id().pass != Pass::Tile;
        let Some(node) = self.built_in(index).filter(is_copy) else { return };
        let (source, target) = (node.access(0), node.access(1));
        let is_in_order = source.spec().is_contiguous();
        if (is_in_order || !only_in_order) && self.place(&source, &target, !is_in_order) {
            self.nodes[index] = None;
        }
    }

    /// Has all of a tensor computed where `source`, a view of it, would be copied to. Returns whether it is.
    fn place(&mut self, source: &Access, target: &Access, needs_long_rows: bool) -> bool {
        let (whole, order) = (&self.tensors[source.tensor].spec, source.spec().order());
        let is_all = self.is_movable(source.tensor)
            && source.spec().dtype() == target.spec().dtype()
            && source.spec().len() == whole.len()
            && source.view.permute(&order).is_ok_and(|view| view.spec.is_contiguous());
        let place = is_all
            .then(|| target.view.permute(&order)?.reshape(whole.shape()))
            .and_then(Result::ok);
        let place = place.filter(|place| !needs_long_rows || has_long_rows(&place.spec));
        place.is_some_and(|place| self.relocate(source.tensor, &target.with(place)))
    }

    /// Gives a step's inputs the memory order of its output, so that channels that come last stay last.
    fn follow_output(&mut self, index: usize) -> Result<()> {
        let Some(node) = self.built_in(index).filter(|node| !node.output().order().is_sorted())
        else {
            return Ok(());
        };
        let (output, inputs) = (
            node.output().clone(),
            try_collect((0..node.inputs).map(|input| Ok(node.access(input))))?,
        );
        for input in inputs {
            let (spec, lens) = (input.spec(), input.spec().shape().iter().zip(output.shape()));
            let is_alike = spec.rank() == output.rank()
                && lens.clone().all(|(&own, &other)| (own > 1) == (other > 1));
            if is_alike && self.is_movable(input.tensor) && *spec == self.tensors[input.tensor].spec
            {
                let turned =
                    self.add_tensor(Home::Scratch, output.dense_like(spec.dtype(), spec.shape())?)?;
                self.relocate(input.tensor, &turned);
            }
        }
        Ok(())
    }

    /// Has the parts of a concat computed in their places, and leaves no join with more views than a run can gather.
    fn cut_join(&mut self, index: usize, places: bool) -> Result<()> {
        let Some(node) = self.built_in(index) else { return Ok(()) };
        let Some(Join { axis, whole, parts }) = Join::of(node)? else { return Ok(()) };
        let (all, first_part) = (node.access(whole), usize::from(whole == 0));
        // With one computed part and one reader, the three may run in tiles.
        let computed =
            node.tensors[..whole].iter().filter(|&&tensor| self.is_movable(tensor)).count();
        let is_kept = computed > 1
            || self.tensors[all.tensor].home != Home::Scratch
            || self.uses(all.tensor).nth(2).is_some();
        let mut is_left = alloc::vec![true; parts.len()];
        for (input, part) in parts.iter().enumerate().filter(|_| places && is_kept && whole > 0) {
            let source = self.nodes[index].as_ref().map(|node| node.access(input));
            is_left[input] = !source.is_some_and(|source| self.place(&source, part, true));
        }
        let is_cut = parts.len() >= MAX_VIEWS || is_left.contains(&false);
        let Some(node) = self.nodes[index].take_if(|_| is_cut) else { return Ok(()) };
        let (mut first, mut start) = (0, 0);
        for run in is_left.chunk_by(|a, b| a == b).flat_map(|run| run.chunks(MAX_VIEWS - 1)) {
            let own: Vec<_> =
                (first..first + run.len()).map(|part| node.access(first_part + part)).collect();
            let sizes: Dims = own.iter().map(|part| part.spec().shape()[axis]).collect();
            let end = start + sizes.iter().sum::<usize>();
            let slice = [all.with(all.view.slice(axis as isize, start..end)?)];
            match whole {
                _ if !run[0] => {}
                0 => self.add_node(node.redone(
                    Split::new(axis as isize, sizes).erase(),
                    &slice,
                    &own,
                )?)?,
                _ => {
                    self.add_node(node.redone(Concat::new(axis as isize).erase(), &own, &slice)?)?
                }
            }
            (first, start) = (first + run.len(), end);
        }
        Ok(())
    }
}

/// A concat or a split, in either pass.
struct Join {
    axis: usize,
    /// Which of the node's views is the whole, and each part's place in that.
    whole: usize,
    parts: Vec<Access>,
}

impl Join {
    fn of(node: &Node) -> Result<Option<Self>> {
        let (rank, pass) = (node.output().rank(), node.op.id().pass);
        let (axis, joins) = match (node.is::<Concat>(), node.is::<Split>()) {
            _ if pass == Pass::Tile => return Ok(None),
            (Some(concat), _) => (concat.axis(rank)?, pass == Pass::Forward),
            (_, Some(split)) => (split.axis(rank)?, pass == Pass::Backward),
            (None, None) => return Ok(None),
        };
        let (whole, parts) =
            if joins { (node.inputs, &node.views[..node.inputs]) } else { (0, &node.views[1..]) };
        let (all, mut end) = (node.access(whole), 0);
        let parts = try_collect(parts.iter().map(|part| {
            let start = end;
            end += part.spec.shape()[axis];
            Ok(all.with(all.view.slice(axis as isize, start..end)?))
        }))?;
        Ok(Some(Self { axis, whole, parts }))
    }
}

/// How many elements in row-major order lie side by side.
fn row_len(spec: &Spec) -> usize {
    let mut axes = spec.shape().iter().zip(spec.strides()).rev().filter(|(len, _)| **len > 1);
    let row = axes.try_fold(
        1,
        |row, (&len, &stride)| if stride == row as isize { Ok(row * len) } else { Err(row) },
    );
    row.unwrap_or_else(|row| row)
}

fn has_long_rows(spec: &Spec) -> bool {
    spec.is_contiguous() || row_len(spec) * spec.dtype().size() >= LEAST_ROW_BYTES
}

/// Whether a view of a tensor with `len` elements keeps their rows, or is a simple transposition of them all.
fn is_worth_sinking(view: &Spec, len: usize) -> bool {
    let repeats =
        view.shape().iter().zip(view.strides()).any(|(&len, &stride)| len > 1 && stride == 0);
    let is_turn =
        || Spec::new(view.dtype(), view.shape()).is_ok_and(|dense| is_matrix_turn([view, &dense]));
    let is_whole = view.len() == len;
    !(repeats || view.is_empty() || (is_whole && view.is_contiguous()))
        && (row_len(view) >= LEAST_SUNK_ROW || (is_whole && is_turn()))
}
