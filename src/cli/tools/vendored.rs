//! The app API as a crate of its own, inside an app.
//!
//! Quaycat is on no registry, and the checkout that this binary came from may be gone. So the
//! binary carries the sources that an app compiles, as `build.rs` lists them.

use std::fs;
use std::path::Path;

use toml::{Table, Value};

use super::{Result, cannot, create};

/// Not under `vendor/`, which `cargo vendor` empties.
pub(super) const FOLDER: &str = "quaycat-api";

const SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/api_sources.rs"));
const MANIFEST: &str = include_str!("../../../Cargo.toml");
const LICENSE: &str = include_str!("../../../LICENSE");

/// Writes the crate into an app's folder, in place of any earlier copy.
pub(super) fn write(app: &Path) -> Result {
    let folder = app.join(FOLDER);
    if folder.exists() {
        fs::remove_dir_all(&folder).map_err(cannot("replace", &folder))?;
    }
    create(&folder.join("Cargo.toml"), &manifest()?)?;
    create(&folder.join("LICENSE"), LICENSE)?;
    SOURCES.iter().try_for_each(|(path, source)| create(&folder.join(path), source))
}

/// Quaycat's own manifest, less all that only the server needs.
fn manifest() -> Result<String> {
    let mut manifest: Table = MANIFEST.parse()?;
    manifest.retain(|key, _| matches!(key, "package" | "dependencies"));
    if let Some(Value::Table(package)) = manifest.get_mut("package") {
        let kept = ["name", "version", "edition", "rust-version", "license"];
        package.retain(|key, _| kept.contains(&key));
    }
    if let Some(Value::Table(dependencies)) = manifest.get_mut("dependencies") {
        dependencies.retain(|_, dependency| dependency.get("optional").is_none());
    }
    Ok(format!(
        r#"# Quaycat's app API. Do not edit it: `quaycat new --refresh` replaces this whole folder.

{manifest}
[lints.rust]
# The feature that adds the server, which this copy leaves out.
unexpected_cfgs = {{ level = "warn", check-cfg = ['cfg(feature, values("server"))'] }}
"#
    ))
}
