//! Zero-copy conversions to and from `ndarray`.
