//! The dtype pairs and ranks that the built-in backend has an operator for.

use crate::tensor::DType;

/// An operator that `kernels/variants/` lists. `build.rs` implements it.
pub(crate) trait Listed {
    fn variants(&self) -> &'static Variants;
}

pub(crate) struct Variants {
    pub(crate) name: &'static str,
    /// Forward and backward: for each input dtype, a bit for each output dtype.
    outputs: [[u16; DType::ALL.len()]; 2],
    /// Empty for any rank.
    pub(crate) ranks: &'static [usize],
}

impl Variants {
    pub(crate) const NONE: Self = Self::new("", &[], &[], &[]);

    pub(crate) const fn new(
        name: &'static str,
        forward: &[(DType, DType)],
        backward: &[(DType, DType)],
        ranks: &'static [usize],
    ) -> Self {
        const fn by_input(mut pairs: &[(DType, DType)]) -> [u16; DType::ALL.len()] {
            let mut outputs = [0; DType::ALL.len()];
            while let [(input, output), rest @ ..] = pairs {
                outputs[*input as usize] |= 1 << *output as usize;
                pairs = rest;
            }
            outputs
        }
        Self { name, outputs: [by_input(forward), by_input(backward)], ranks }
    }

    #[inline]
    pub(crate) fn has(&self, is_backward: bool, (input, output): (DType, DType)) -> bool {
        self.outputs[usize::from(is_backward)][input as usize] >> output as usize & 1 == 1
    }

    pub(crate) fn pairs(&self, is_backward: bool) -> impl Iterator<Item = (DType, DType)> {
        let all = DType::ALL
            .iter()
            .flat_map(|&input| DType::ALL.iter().map(move |&output| (input, output)));
        all.filter(move |&pair| self.has(is_backward, pair))
    }
}
