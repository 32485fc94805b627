//! `quaycat pack`: from an app's source folder to its zip. `quaycat dev` takes the same steps.

use std::fs;
use std::path::{self, Path, PathBuf};

use bytesize::ByteSize;
use zip::CompressionMethod;

use super::cargo::{self, Artifacts, Profile};
use super::contents::{Contents, FileSelection};
use super::{Result, cannot, quoted};
use crate::config::{Document, ErrorKind};
use crate::deploy::{AppConfig, AppName};

#[derive(clap::Args)]
pub struct PackOptions {
    /// The app's folder
    dir: PathBuf,
    /// The zip to write, or a folder to write NAME.zip in [default: NAME.zip]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    selection: FileSelection,
}

pub fn run(options: &PackOptions) -> Result {
    let project = Project::open(&options.dir)?;
    let default_name = format!("{}.zip", project.name.base());
    let output = match &options.output {
        Some(folder) if folder.is_dir() || folder.to_string_lossy().ends_with('/') => {
            folder.join(default_name)
        }
        output => output.clone().unwrap_or(default_name.into()),
    };
    let mut selection = options.selection.clone();
    // Or each zip would hold the one before it.
    if let Ok(earlier) = output.canonicalize() {
        selection.exclude.extend(earlier.strip_prefix(&project.folder).map(Path::to_owned));
    }
    let (contents, _) = project.prepare(&selection, Profile::Release)?;
    contents.write_zip(&path::absolute(&output)?, CompressionMethod::Deflated)?;
    for path in &contents.skipped_secrets {
        println!("Left out {0}, as it may be secret. To pack it, add --include {0}", quoted(path));
    }
    let (count, size) = (contents.file_count(), ByteSize(output.metadata()?.len()));
    let files = if count == 1 { "file" } else { "files" };
    println!("Wrote {}: {count} {files}, {size}", output.display());
    print_next_step(&output, &project.name);
    Ok(())
}

fn print_next_step(zip: &Path, app: &AppName) {
    let name = AppName::new(None, &zip.file_stem().unwrap_or_default().to_string_lossy());
    let path = name.map(|name| name.context_path()).unwrap_or_default();
    if path != app.context_path() {
        let (app_path, base) = (app.context_path(), app.base());
        println!(
            "The zip's name sets the path: it is served at {path}/. For {app_path}/, name it {base}.zip"
        );
    }
    println!("Next:");
    if !zip.parent().is_some_and(|folder| folder.ends_with("webapps")) {
        println!("  cp {} INSTANCE/webapps/", quoted(zip));
    }
    println!("  curl {}", quoted(Path::new(&format!("http://127.0.0.1:8080{path}/"))));
}

/// An app's source folder.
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
