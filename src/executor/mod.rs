//! Thread pools.
