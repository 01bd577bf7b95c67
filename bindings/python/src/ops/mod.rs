//! The package's functions. Their doc comments are the Python docstrings.

pub mod binary;
pub mod movement;
pub mod pool;
