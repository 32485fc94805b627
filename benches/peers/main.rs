//! Quaycat beside its peers, under wrk.

fn main() {}
