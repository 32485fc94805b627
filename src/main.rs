//! The `quaycat` command.

fn main() {}
