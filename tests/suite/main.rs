//! The tests of the public interface, in one program so that it is linked once.
//!
//! | Variable | Effect on the generated tests |
//! |---|---|
//! | `OPLANE_TEST_SCALE` | multiplies the number of cases; 1 by default, and may be a fraction |
//! | `OPLANE_TEST_SEED` | chooses other cases; 0 by default |
//! | `OPLANE_TEST_TRACE` | if set, prints each case before it runs, to find one that crashes |

#![cfg(all(feature = "integers", feature = "half", feature = "double"))]
#![cfg(all(
    feature = "elementwise",
    feature = "reduce",
    feature = "normalize",
    feature = "sample"
))]

mod accounting;
mod accuracy;
mod adjoint;
mod allocation;
mod awkward;
mod cases;
mod casts;
mod chains;
mod custom;
mod differential;
mod elementwise;
mod errors;
mod examples;
mod fields;
mod flushing;
mod graphs;
mod guard_pages;
mod huge;
mod loans;
mod mean_gradients;
mod property;
mod registry;
mod rows;
mod running;
mod short_windows;
mod sparse_windows;
mod stack;
mod support;
mod threads;
mod views;
mod windows;
