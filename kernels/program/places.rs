//! Where each value of a program lives, and in which passes over a row it is computed.

use smallvec::SmallVec;

use super::instructions::{Instruction, MAX_INSTRUCTIONS, Opcode};
use super::layout::Layout;
use crate::kernels::loops::RowLayout;

/// For each pass, a bit for the instructions per row that come before it, one for its first block, and one for
/// every block.
pub type Phases = u64;

pub const fn before_pass(pass: usize) -> Phases {
    1 << (3 * pass)
}

pub const fn in_first_block(pass: usize) -> Phases {
    2 << (3 * pass)
}

pub const fn in_pass(pass: usize) -> Phases {
    4 << (3 * pass)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Home {
    /// It takes no memory: a constant, a store, or what never runs.
    Nowhere,
    /// Where a tensor has it, or will.
    Operand(usize),
    /// A buffer for a block, which other values use before and after.
    Shared(usize),
    /// A buffer for itself.
    Own,
    /// The same, for a copy of a broadcast operand, which may serve the next block too.
    Cached,
    /// One of the totals, which lie together.
    Total,
}

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub home: Home,
    /// A bit for each axis along which the value varies. A buffer holds it densely, in the block's order.
    pub axes: u64,
    /// When its instruction runs. Never, if it has nothing to do.
    pub phases: Phases,
    /// Of its buffer, among the others.
    pub offset: usize,
    /// The last instruction that reads it, how many do, and whether a kernel of this engine is one.
    last_reader: usize,
    pub readers: u8,
    needs_rows: bool,
}

pub type Places = SmallVec<[Place; MAX_INSTRUCTIONS]>;

/// Whether a later store writes over this one, which then only parks its value.
fn is_overwritten(instructions: &[Instruction], store: usize, operand: usize) -> bool {
    instructions[store + 1..]
        .iter()
        .any(|later| matches!(later.opcode, Opcode::Store(other) if other == operand))
}

/// Finds who reads each value.
pub fn trace_readers(instructions: &[Instruction], places: &mut Places) {
    let unread = Place {
        home: Home::Nowhere,
        axes: 0,
        phases: 0,
        offset: 0,
        last_reader: 0,
        readers: 0,
        needs_rows: false,
    };
    places.resize(instructions.len(), unread);
    for (index, instruction) in instructions.iter().enumerate().rev() {
        if places[index].readers > 0 || matches!(instruction.opcode, Opcode::Store(_)) {
            for input in instruction.inputs() {
                let place = &mut places[input.index()];
                (place.readers, place.last_reader) =
                    (place.readers + 1, place.last_reader.max(index));
                place.needs_rows |= matches!(instruction.opcode, Opcode::Map(_) | Opcode::Fold(_));
            }
        }
    }
}

/// Gives each value that is read its home and its axes, and returns how many buffers are shared. If the stores
/// `stream`, no value is read back from a tensor.
pub fn find_homes(
    instructions: &[Instruction],
    layout: &Layout,
    streams: bool,
    places: &mut Places,
) -> usize {
    let (mut taken, mut count) = (0u64, 0);
    for (index, instruction) in instructions.iter().enumerate() {
        if places[index].readers == 0 {
            continue;
        }
        let (mut home, axes) = home_of(instructions, index, layout, streams, places);
        let mut freed = [0; 2];
        for place in instruction.inputs().iter().map(|input| (places[input.index()], input.dtype)) {
            if let (Place { home: Home::Shared(buffer), last_reader, axes: own, .. }, dtype) = place
                && last_reader == index
            {
                // A map may write over an input, element for element.
                let is_alike = own == axes && dtype.size() == instruction.dtype.size();
                freed[usize::from(is_alike && matches!(instruction.opcode, Opcode::Map(_)))] |=
                    1 << buffer;
            }
        }
        taken &= !freed[1];
        if let Home::Shared(buffer) = &mut home {
            *buffer = if freed[1] == 0 { taken.trailing_ones() } else { freed[1].trailing_zeros() }
                as usize;
            (taken, count) = (taken | 1 << *buffer, count.max(*buffer + 1));
        }
        taken &= !freed[0];
        (places[index].home, places[index].axes) = (home, axes);
    }
    count
}

fn home_of(
    instructions: &[Instruction],
    index: usize,
    layout: &Layout,
    streams: bool,
    places: &Places,
) -> (Home, u64) {
    let (instruction, Place { readers, needs_rows, .. }) = (&instructions[index], places[index]);
    let buffer = if instruction.is_per_row { Home::Own } else { Home::Shared(0) };
    let is_scattered =
        |operand, size| needs_rows && layout.row_layout(operand, size) == RowLayout::Scattered;
    let copy_of = |operand, size| {
        let (axes, all) = (layout.axes_of(operand), (1 << layout.nest.axes.len()) - 1);
        let widened = if is_scattered(operand, size) { axes | layout.inner } else { axes };
        match instruction.is_per_row {
            true => (Home::Own, widened & !layout.folded),
            false => (if axes == all { buffer } else { Home::Cached }, widened),
        }
    };
    let axes = instruction.inputs().iter().fold(0, |axes, input| axes | places[input.index()].axes);
    let stored_in = instructions.get(index + 1).and_then(|next| match next.opcode {
        Opcode::Store(operand) if next.inputs()[0].index() == index => Some(operand),
        _ => None,
    });
    let fills = |&operand: &usize| {
        (readers == 1 || !streams)
            && axes == layout.axes_of(operand)
            && layout.row_layout(operand, instruction.dtype.size()) == RowLayout::Contiguous
    };
    match instruction.opcode {
        Opcode::Constant(_) | Opcode::Store(_) => (Home::Nowhere, 0),
        Opcode::Load(operand)
            if is_scattered(operand, instruction.dtype.size())
                || (readers > 1 && layout.thrashes(operand)) =>
        {
            copy_of(operand, instruction.dtype.size())
        }
        Opcode::Load(operand) | Opcode::Positions(operand) => {
            (Home::Operand(operand), layout.axes_of(operand))
        }
        Opcode::Convert => match (stored_in, places[instruction.inputs()[0].index()].home) {
            (Some(operand), _) if readers == 1 => (Home::Operand(operand), layout.axes_of(operand)),
            (_, Home::Operand(source)) => copy_of(source, instruction.inputs()[0].dtype.size()),
            _ => (buffer, axes),
        },
        Opcode::First => (Home::Own, axes & !layout.folded),
        Opcode::Map(_) => (stored_in.filter(fills).map_or(buffer, Home::Operand), axes),
        Opcode::Fold(_) => (Home::Total, layout.axes_of(super::layout::ROWS)),
    }
}

/// Says when each instruction runs. A value for each element is computed again in every pass that reads it, unless a
/// tensor has it by then.
pub fn find_phases(instructions: &[Instruction], places: &mut Places) {
    for (index, instruction) in instructions.iter().enumerate().rev() {
        let (place, pass) = (places[index], instruction.pass.into());
        let own = if instruction.is_per_row { before_pass(pass) } else { in_pass(pass) };
        let phases = match (instruction.opcode, place.home) {
            (Opcode::Store(operand), _) => {
                let source = instruction.inputs()[0].index();
                let is_done = source + 1 == index && places[source].home == Home::Operand(operand);
                if is_done || is_overwritten(instructions, index, operand) { 0 } else { own }
            }
            (_, Home::Nowhere) | (Opcode::Load(_) | Opcode::Positions(_), Home::Operand(_)) => 0,
            (Opcode::First, _) => in_first_block(pass),
            (_, Home::Operand(_) | Home::Total | Home::Own) => own,
            (_, Home::Shared(_) | Home::Cached) => place.phases,
        };
        places[index].phases = phases;
        instruction.inputs().iter().for_each(|input| places[input.index()].phases |= phases);
    }
}
