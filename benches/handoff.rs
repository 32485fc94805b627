//! The cost of handing a task to each executor.

fn main() {}
