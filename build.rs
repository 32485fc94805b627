//! Lists the sources of the app API, which `quaycat new` writes into each app.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// All that is compiled without the `server` feature.
const API: [&str; 2] = ["src/lib.rs", "src/api"];

fn main() -> io::Result<()> {
    let mut files = Vec::new();
    for path in API {
        println!("cargo::rerun-if-changed={path}");
        find_sources(Path::new(path), &mut files)?;
    }
    files.sort();
    let entry = |file: &PathBuf| {
        let content =
            format!(r#"include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {file:?}))"#);
        format!("({file:?}, {content}),\n")
    };
    let entries: String = files.iter().map(entry).collect();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("api_sources.rs"), format!("&[\n{entries}]"))
}

fn find_sources(path: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| find_sources(&entry?.path(), files));
    }
    // The other files here are editors' droppings.
    if path.is_file() && path.extension().is_some_and(|kind| kind == "rs" || kind == "md") {
        files.push(path.into());
    }
    Ok(())
}
