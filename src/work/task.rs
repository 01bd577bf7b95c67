//! A valid call, without its memory.

use crate::kernels::loops::Machine;
use crate::tensor::{Dims, Region, Specs};

#[derive(Clone, Copy)]
pub(crate) struct Task<'a> {
    pub(crate) is_backward: bool,
    pub(crate) accumulates: bool,
    pub(crate) wanted: Wanted,
    /// With any input that the output holds.
    pub(crate) inputs: Specs<'a>,
    pub(crate) outputs: Specs<'a>,
    pub(crate) place: Option<Place<'a>>,
    pub(crate) machine: Machine<'a>,
    /// Whether no run can stream or use threads, so that every kernel can be chosen now.
    pub(crate) is_small: bool,
}

impl Task<'_> {
    /// The shape of the operator's whole first input, whichever the pass.
    pub(crate) fn input_shape(&self) -> &[usize] {
        let own = if self.is_backward { self.outputs } else { self.inputs }.get(0).shape();
        self.place.map_or(own, |place| place.shape)
    }

    /// Where a tile's output and its first input start in the whole ones. Both are empty for no tile.
    pub(crate) fn corners(&self) -> [Dims; 2] {
        self.place
            .map(|place| [place.region, place.field].map(|region| region.first().into()))
            .unwrap_or_default()
    }
}

/// Where a tile lies in an operator's first input, and in its output.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    /// The shape of the whole input.
    pub(crate) shape: &'a [usize],
    pub(crate) field: &'a Region,
    pub(crate) region: &'a Region,
    /// What all the tiles move between them, if their results are not read again soon; else 0.
    pub(crate) total_bytes: usize,
}

/// The forward inputs whose gradients a backward pass is asked for: a bit for each, or `None` for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Wanted(pub(crate) Option<u64>);

impl Wanted {
    pub(crate) const ALL: Self = Self(None);

    /// The inputs that can be named. The last bit stands for any other.
    pub(crate) const LIMIT: usize = 63;

    pub(crate) fn only(inputs: impl IntoIterator<Item = usize>) -> Self {
        Self(Some(inputs.into_iter().fold(0, |bits, input| bits | 1 << input.min(Self::LIMIT))))
    }

    #[inline]
    pub(crate) fn has(self, input: usize) -> bool {
        self.0.is_none_or(|bits| bits >> input.min(Self::LIMIT) & 1 == 1)
    }
}
