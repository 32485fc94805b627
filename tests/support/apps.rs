//! Builds native apps for tests, all in one target folder.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// Builds the package in `folder`, from the project's root, and gives its library.
pub fn build_app(folder: &str, library: &str) -> PathBuf {
    build(folder, "--lib").join(format!("lib{library}.so"))
}

/// Builds that package's examples, and gives their folder.
pub fn build_examples(folder: &str) -> PathBuf {
    build(folder, "--examples").join("examples")
}

fn build(folder: &str, targets: &str) -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("apps");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    // The full fault scenarios would otherwise spend their time in the app.
    if !cfg!(debug_assertions) {
        cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "1");
    }
    cargo.args(["build", targets]).env("CARGO_PROFILE_DEV_DEBUG", "false");
    super::run(cargo.arg("--target-dir").arg(&target));
    target.join("debug")
}

/// The library of `tests/apps/probe`.
pub fn probe_library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| build_app("tests/apps/probe", "probe"));
    &LIBRARY
}

/// The library of `tests/apps/async-probe`.
pub fn async_probe_library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> =
        LazyLock::new(|| build_app("tests/apps/async-probe", "async_probe"));
    &LIBRARY
}
