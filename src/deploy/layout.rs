//! What is inside an app's folder, and what to say when something is missing.

use std::fs;
use std::path::{Path, PathBuf};

/// The libraries in an app's `lib/`, in order of name.
pub(super) fn libraries(root: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(root.join("lib")).into_iter().flatten().flatten();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let is_library = |path: &PathBuf| {
        path.extension()
            .is_some_and(|extension| ["so", "dylib", "dll"].iter().any(|known| extension == *known))
    };
    let mut found: Vec<PathBuf> = visible.map(|entry| entry.path()).filter(is_library).collect();
    found.sort();
    found
}

/// The library to load, if the app has one. `named` is the `library` key.
pub(super) fn library(root: &Path, named: Option<&str>) -> Result<Option<PathBuf>, String> {
    // Taking it for empty would serve public/ without the filters that guard it.
    let folder = root.join("lib");
    if let (Ok(_), Err(error)) = (folder.symlink_metadata(), fs::read_dir(&folder)) {
        return Err(format!("cannot read lib/: {error}"));
    }
    let mut found = libraries(root);
    if let Some(named) = named {
        let path = found.into_iter().find(|path| path.ends_with(named));
        return path.map(Some).ok_or(format!("`library` is {named}, which is not in lib/"));
    }
    match found.len() {
        0 if folder.is_dir() => {
            Err("lib/ holds no library (.so): add it, or remove lib/ from a static app".into())
        }
        0 | 1 => Ok(found.pop()),
        _ => Err(r#"lib/ holds several libraries: add library = "NAME.so" to app.toml"#.into()),
    }
}

/// Whether this is an app's source code, which has to be built before it can be served.
pub(super) fn is_unbuilt(root: &Path) -> bool {
    root.join("Cargo.toml").is_file() && libraries(root).is_empty()
}

/// Says what a folder with nothing to serve is missing.
pub(super) fn what_is_missing(root: &Path) -> String {
    let hint = if root.join("WEB-INF").is_dir() {
        "this is a Java app, which can run behind `upstream` or `command`"
    } else if root.join("index.html").is_file() {
        "move index.html and the files it uses into public/"
    } else {
        "put static files in public/, or build a native app with `quaycat pack`"
    };
    format!("nothing to serve, as there is no public/ folder and no library in lib/: {hint}")
}
