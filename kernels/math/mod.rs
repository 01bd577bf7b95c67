//! Functions of vectors, each written once for every tier.

mod integer;

pub use integer::divide;
