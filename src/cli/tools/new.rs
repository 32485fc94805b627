//! `quaycat new`: a native app that builds with no editing.

use std::fs;
use std::path::{Path, PathBuf};

use super::hint::{quaycat, quoted};
use super::{Result, cannot, create, project, vendored};

/// The templates' names end in `.in`, because cargo takes any `Cargo.toml` for a package.
const FILES: [(&str, &str); 6] = [
    ("Cargo.toml", include_str!("template/Cargo.toml.in")),
    ("app.toml", include_str!("template/app.toml.in")),
    ("src/lib.rs", include_str!("template/lib.rs.in")),
    ("public/style.css", include_str!("template/style.css.in")),
    (".gitignore", "/target\n/*.zip\n"),
    // Starts the app on the versions that the API is tested with. Cargo drops the unused ones.
    ("Cargo.lock", include_str!("../../../Cargo.lock")),
];

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// The app's folder, whose name becomes the app's
    dir: PathBuf,
    /// Only replace an existing app's copy of the API with this version's
    #[arg(long)]
    refresh: bool,
}

pub(super) fn run(Options { dir, refresh }: &Options) -> Result {
    if *refresh {
        return refresh_api(dir);
    }
    let paths = FILES.iter().map(|(path, _)| *path).chain([vendored::FOLDER]);
    // A fresh clone of an empty project may well have its own .gitignore.
    let mut taken = paths.filter(|path| *path != ".gitignore").map(|path| dir.join(path));
    if let Some(taken) = taken.find(|path| path.exists()) {
        let fix = "name a new folder, or add --refresh to update only the app's copy of the API";
        return Err(format!("{} exists already: {fix}", taken.display()).into());
    }
    fs::create_dir_all(dir).map_err(cannot("create", dir))?;
    let name = project::name_of(dir)?;
    let package = package_name(name.base());
    for (path, template) in FILES.iter().filter(|(path, _)| !dir.join(path).exists()) {
        let text = template.replace("@PACKAGE@", &package);
        create(&dir.join(path), &text.replace("@CRATE@", &package.replace('-', "_")))?;
    }
    vendored::write(dir)?;
    let (quaycat, folder, zip) =
        (quaycat(), quoted(dir), PathBuf::from(format!("{}.zip", name.base())));
    println!("Wrote the app {name}. Its code is in {}", dir.join("src/lib.rs").display());
    println!("Next:\n  {quaycat} dev {folder}");
    println!("  {quaycat} pack {folder} --output {}", quoted(&zip));
    Ok(())
}

fn refresh_api(app: &Path) -> Result {
    let copy = app.join(vendored::FOLDER);
    if !copy.is_dir() {
        let fix = "name the folder of an app that `quaycat new` wrote";
        return Err(format!("there is no {} to refresh: {fix}", copy.display()).into());
    }
    vendored::write(app)?;
    println!("{} is now the API of Quaycat {}", copy.display(), env!("CARGO_PKG_VERSION"));
    println!("Next:\n  {} dev {}", quaycat(), quoted(app));
    Ok(())
}

/// The nearest name that cargo accepts.
fn package_name(app: &str) -> String {
    let words = app.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("-").to_lowercase();
    match name.starts_with(char::is_alphabetic) && name != "quaycat" {
        true => name,
        false => format!("app-{name}").trim_end_matches('-').into(),
    }
}
