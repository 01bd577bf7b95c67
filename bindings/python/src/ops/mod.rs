//! The package's functions. Their doc comments are the Python docstrings.

pub mod elementwise;
pub mod movement;
pub mod pool;
