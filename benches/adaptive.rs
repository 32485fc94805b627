//! The adaptive executor beside hand-tuned pools.

fn main() {}
