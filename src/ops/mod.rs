//! What each operator is: attributes, validation, output shapes and receptive fields.

mod adaptive_pool;
mod any;
mod backward;
mod broadcast;
mod cast;
mod concat;
mod custom;
pub(crate) mod elementwise;
mod operator;
mod pad;
mod pad_axis;
mod pool;
mod signature;
mod split;
mod tile;
mod transpose;
mod window;

pub use adaptive_pool::{AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool};
pub use any::AnyOperator;
pub use backward::{Backward, Operand};
pub use cast::Cast;
pub use concat::Concat;
pub use custom::Custom;
pub use elementwise::*;
pub use operator::{Forward, Operator, Pass};
pub use pad::{Pad, PadMode};
pub use pool::{AvgPool, IndexOrder, Max, MaxPool, Mean, Pool, Rounding};
pub use signature::{Role, Saved, Signature};
pub use split::Split;
pub use tile::Tile;
pub use transpose::Transpose;
pub use window::{AutoPad, MAX_DILATION, Window};

pub(crate) use operator::{Declared, Definition, Erase, OperatorId, Rules};
pub(crate) use pad_axis::{PadAxis, Segment};
pub(crate) use pool::stray_index;
pub(crate) use tile::Placement;
