//! What each operator is: attributes, validation, output shapes and receptive fields.

mod adaptive_pool;
mod backward;
mod binary;
mod cast;
mod concat;
mod operator;
mod pad;
mod pad_axis;
mod pool;
mod split;
mod tile;
mod transpose;
mod window;

pub use adaptive_pool::{AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool};
pub use backward::{Backward, Operand};
pub use binary::{Add, Binary, Div, Mul, Sub};
pub use cast::Cast;
pub use concat::Concat;
pub use operator::{Forward, Operator, Pass};
pub use pad::{Pad, PadMode};
pub use pool::{AvgPool, IndexOrder, Max, MaxPool, Mean, Pool, Rounding};
pub use split::Split;
pub use tile::Tile;
pub use transpose::Transpose;
pub use window::{AutoPad, MAX_DILATION, Window};

pub(crate) use binary::Arithmetic;
pub(crate) use operator::{Definition, OperatorId, Rules};
pub(crate) use pad_axis::{PadAxis, Segment};
pub(crate) use pool::stray_index;
pub(crate) use tile::Placement;
