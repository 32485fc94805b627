//! One libFuzzer program for every parser. `PARSER` names the one to fuzz; `run` sets it.

#![no_main]

#[path = "../../properties/invariants/mod.rs"]
mod invariants;

use std::sync::LazyLock;

static INVARIANT: LazyLock<fn(&[u8]) -> bool> =
    LazyLock::new(|| match std::env::var("PARSER").unwrap_or_default().as_str() {
        "accept_encoding" => invariants::accept_encoding,
        "chunks" => invariants::chunks,
        "conf" => invariants::conf,
        "elf" => invariants::elf,
        "forwarding" => invariants::forwarding,
        "log_pattern" => invariants::log_pattern,
        "manifest" => invariants::manifest,
        "path" => invariants::path,
        "proxy_header" => invariants::proxy_header,
        "range" => invariants::range,
        "reply_head" => invariants::reply_head,
        other => panic!("PARSER is {other:?}; set it to the name of a file in words/"),
    });

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    INVARIANT(input);
});
