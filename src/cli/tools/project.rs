//! An app's source folder, and the steps from it to the files of its zip.

use std::fs;
use std::path::{Path, PathBuf};

use super::cargo::{self, Artifacts, Profile};
use super::contents::{Contents, FileSelection};
use super::{Result, cannot};
use crate::config::{Document, ErrorKind};
use crate::deploy::{AppConfig, AppName};

pub(super) struct Project {
    /// Canonical.
    pub folder: PathBuf,
    pub name: AppName,
}

/// What the tools need to know of `app.toml`.
#[derive(Default)]
pub(super) struct Manifest {
    pub executor: Option<String>,
    library: Option<String>,
    /// It names a `command`, an `upstream` or a `builtin`, so it needs no library or `public/`.
    is_external: bool,
}

impl Project {
    pub fn open(folder: &Path) -> Result<Self> {
        fs::read_dir(folder).map_err(cannot("read the app's folder", folder))?;
        let name = name_of(folder)?;
        Ok(Self { folder: folder.canonicalize()?, name })
    }

    pub fn is_cargo_package(&self) -> bool {
        self.folder.join("Cargo.toml").is_file()
    }

    /// Reads and validates `app.toml`, if there is one.
    pub fn manifest(&self) -> Result<Manifest> {
        let path = self.folder.join("app.toml");
        if !path.exists() {
            return Ok(Manifest::default());
        }
        let document = Document::open(&path)?;
        let executor = document.text("executor");
        // Only the server knows which executors and environment variables it has.
        let executors = [executor.unwrap_or("default")];
        match document.read(|table| AppConfig::read(table, &executors)) {
            Err(error) if *error.kind() != ErrorKind::UnsetVariable => return Err(error.into()),
            _ => {}
        }
        Ok(Manifest {
            executor: executor.map(Into::into),
            library: document.text("library").map(Into::into),
            is_external: ["command", "upstream", "builtin"]
                .iter()
                .any(|key| document.part(key).is_some()),
        })
    }

    /// Builds the app, if it is a package, and lists what its zip holds.
    pub fn prepare(
        &self,
        selection: &FileSelection,
        profile: Profile,
    ) -> Result<(Contents, Artifacts)> {
        let manifest = self.manifest()?;
        let is_package = self.is_cargo_package();
        let built =
            if is_package { cargo::build(&self.folder, profile)? } else { Artifacts::default() };
        let mut contents =
            Contents::collect(&self.folder, selection, is_package, manifest.is_external)?;
        let (folder, files) =
            if manifest.is_external { ("bin", &built.programs) } else { ("lib", &built.libraries) };
        for file in files {
            contents.add_built(folder, file)?;
        }
        if manifest.is_external {
            return Ok((contents, built));
        }
        if is_package && built.libraries.is_empty() {
            let fix = r#"add crate-type = ["cdylib"] under [lib] in Cargo.toml"#;
            return Err(format!("the package builds no library that can be loaded: {fix}").into());
        }
        if !contents.has_folder("public") && !contents.has_folder("lib") {
            let needs = "files in public/, a Cargo.toml, or a `command` in app.toml";
            let folder = self.folder.display();
            return Err(format!("{folder} has nothing to serve: an app needs {needs}").into());
        }
        contents.library_to_name = library_to_name(&manifest, &contents)?;
        Ok((contents, built))
    }
}

/// The library that the zip's `app.toml` should name and does not yet. Once it is named, a partial
/// copy of the app is refused, and not served as static files without its filters.
fn library_to_name(manifest: &Manifest, contents: &Contents) -> Result<Option<String>> {
    match (&manifest.library, &contents.libraries()[..]) {
        (Some(named), found) if !named.contains("${") && !found.contains(&named.as_str()) => {
            let found = if found.is_empty() { "no library".into() } else { found.join(", ") };
            Err(format!("`library` in app.toml is {named}, but the app has {found}").into())
        }
        (None, []) if contents.has_folder("lib") => {
            Err("lib/ holds no library (.so): add it, or add --exclude lib".into())
        }
        (None, [only]) => Ok(Some((*only).into())),
        _ => Ok(None),
    }
}

/// The name of the app in a folder that exists.
pub(super) fn name_of(folder: &Path) -> Result<AppName> {
    let folder =
        if folder.file_name().is_some() { folder.into() } else { folder.canonicalize()? };
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let fix = "rename the folder to what should follow the / in its URL";
    Ok(AppName::new(None, &name).ok_or(format!("`{name}` cannot name an app: {fix}"))?)
}
