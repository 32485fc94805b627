//! Modules depend one way, and unsafe code stays where it is fenced in.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom. A module uses only those in rows before its own.
const LAYERS: &[&[&str]] = &[
    &["api", "config", "headers", "poison", "sync", "sys", "throttle"],
    &["pace"],
    &[
        "abi",
        "builtin",
        "compress",
        "credentials",
        "exchange",
        "executor",
        "observe",
        "proxied",
        "sessions",
        "tls",
    ],
    &["bridge", "files", "filters", "loader", "upstream"],
    &["dispatch"],
    &["connector"],
    &["isolation"],
    &["deploy"],
    &["server"],
    &["cli"],
];

const UNSAFE: &[&str] = &["abi", "loader", "sys"];

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|kind| kind == "rs").then_some(path)),
    }
}

/// Each source file below the crate's root, with its top-level module and its code.
fn files() -> impl Iterator<Item = (PathBuf, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = sources(root.clone()).into_iter().map(move |file| {
        let first = file.strip_prefix(&root).unwrap().iter().next().unwrap();
        let module = first.to_str().unwrap().trim_end_matches(".rs").to_owned();
        let text = fs::read_to_string(&file).unwrap();
        let code =
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>();
        (file, module, code.join("\n"))
    });
    files.filter(|(_, module, _)| module != "lib" && module != "main")
}

#[test]
fn a_module_uses_only_lower_layers() {
    let paths = regex::Regex::new(r"[^$]\bcrate::(\{[^;]*|\w+)").unwrap();
    for (file, module, code) in files() {
        let own = layer(&module).unwrap_or_else(|| panic!("{module} is in no layer"));
        let mentions = paths.captures_iter(&code).map(|path| path.get(1).unwrap().as_str());
        for used in mentions.flat_map(|names| names.split(|c: char| !c.is_alphanumeric())) {
            assert!(
                used == module || layer(used).is_none_or(|other| other < own),
                "{file:?} uses {used}"
            );
        }
    }
}

#[test]
fn unsafe_code_is_fenced_in() {
    for (file, module, code) in files() {
        assert!(
            !code.contains("unsafe_code") || UNSAFE.contains(&&*module),
            "{file:?} allows unsafe code"
        );
    }
}
