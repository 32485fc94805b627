//! `quaycat pack`: an app's zip, ready for `webapps/`.

use std::path::{self, Path, PathBuf};

use bytesize::ByteSize;
use zip::CompressionMethod;

use super::Result;
use super::cargo::Profile;
use super::contents::FileSelection;
use super::files::quoted;
use super::project::Project;
use crate::deploy::AppName;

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
