//! Builds the libraries that the tests load, all into one target folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

fn target() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("native-apps")
}

/// `webapps-example/workload`.
pub fn workload() -> &'static Path {
    static BUILT: LazyLock<PathBuf> =
        LazyLock::new(|| build(&Path::new(CHECKOUT).join("webapps-example/workload"), "workload"));
    &BUILT
}

/// `probe.rs`, exported.
pub fn probe() -> &'static Path {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| build(&probe_package("probe"), "probe"));
    &BUILT
}

/// `probe.rs`, exported by this source.
pub fn probe_exported_by(name: &str, export: &str) -> PathBuf {
    build(&package_with(name, export), name)
}

/// Writes a package around `probe.rs`.
pub fn probe_package(name: &str) -> PathBuf {
    package_with(name, "quaycat::export_app!(probe::app);")
}

/// Writes a package of `probe.rs` and this source.
pub fn package_with(name: &str, export: &str) -> PathBuf {
    let package = target().join("packages").join(name);
    fs::create_dir_all(package.join("src")).unwrap();
    let manifest = format!(
        "package = {{ name = {name:?}, edition = '2024' }}
         lib.crate-type = ['cdylib']
         dependencies.quaycat = {{ path = {CHECKOUT:?}, default-features = false }}
         dependencies.serde = {{ version = '1', features = ['derive'] }}
         profile.dev.debug = false
         [workspace]"
    );
    let probe = format!("{CHECKOUT}/tests/api/probe.rs");
    let source = format!("#[path = {probe:?}] mod probe; {export}");
    fs::write(package.join("Cargo.toml"), manifest).unwrap();
    fs::write(package.join("src/lib.rs"), source).unwrap();
    fs::copy(Path::new(CHECKOUT).join("Cargo.lock"), package.join("Cargo.lock")).unwrap();
    package
}

/// Compiles a package, with these flags for its own crate alone.
pub fn compile(package: &Path, flags: &[&str]) -> Output {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["rustc", "--offline", "--target-dir"]).arg(target()).arg("--").args(flags);
    cargo.current_dir(package).output().unwrap()
}

fn build(package: &Path, name: &str) -> PathBuf {
    expect_success(&compile(package, &["-Cstrip=symbols"]));
    target().join(format!("debug/lib{name}.so"))
}

/// A library with no dependencies, from one piece of source.
pub fn bare(folder: &Path, name: &str, source: &str) -> PathBuf {
    let file = folder.join(format!("{name}.rs"));
    fs::write(&file, source).unwrap();
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "--crate-type=cdylib", "-Cstrip=symbols", "--out-dir"]);
    expect_success(&rustc.arg(folder).arg(file).output().unwrap());
    folder.join(format!("lib{name}.so"))
}

pub fn expect_success(output: &Output) {
    let said = [output.stdout.as_slice(), &output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}
