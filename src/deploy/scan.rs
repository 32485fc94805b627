//! Looks at what there is to deploy, and inside it, cheaply enough to do so several times a second.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::config::AppSection;
use super::{AppName, DeployConfig};
use crate::sys::FileStamp;

/// All that a version is made from. A change to any of it is a new version.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Sources {
    pub source: Option<Source>,
    pub section: Option<AppSection>,
}

/// An app's folder or zip, as it was when scanned.
#[derive(Clone, PartialEq)]
pub(super) struct Source {
    pub path: PathBuf,
    pub is_zip: bool,
    /// A folder's other files are read as they are needed, so a change to them needs no deploy.
    stamps: Vec<Option<FileStamp>>,
}

impl Source {
    fn at(path: PathBuf) -> Option<Self> {
        let own = path.metadata().ok()?;
        let (is_zip, mut stamps) = (own.is_file(), vec![Some(FileStamp::of(&own))]);
        if !is_zip {
            let parts = ["app.toml", "public", "lib"].map(|part| path.join(part));
            stamps.extend(parts.iter().chain(&libraries(&path)).map(|part| FileStamp::at(part)));
        }
        Some(Self { path, is_zip, stamps })
    }

    /// Whether both are the very same folder or zip, whatever has become of a folder's content.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.stamps.first() == other.stamps.first()
    }
}

/// What a scan found.
#[derive(Default)]
pub(super) struct ScanResult {
    pub apps: BTreeMap<AppName, Sources>,
    /// Things that look meant to be served, and are not.
    pub warnings: Vec<String>,
    /// Hosts whose folder could not be read. Their apps are left as they are.
    pub unreadable: Vec<Option<String>>,
}

pub(super) fn scan<'a>(
    config: &DeployConfig,
    embedded: impl Iterator<Item = &'a AppName>,
) -> ScanResult {
    let mut found = ScanResult::default();
    for host in &config.hosts {
        let name = host.names.first().map(String::as_str);
        if let Some(folder) = &host.webapps
            && let Err(error) = scan_folder(folder, name, &mut found)
        {
            found.warnings.push(format!("cannot read webapps at {}: {error}", folder.display()));
            found.unreadable.push(name.map(Into::into));
        }
    }
    for (name, section) in &config.sections {
        let sources = found.apps.entry(name.clone()).or_default();
        sources.section = Some(section.clone());
        if let Some(path) = &section.source {
            sources.source = Source::at(path.clone());
        }
    }
    let embedded = Vec::from_iter(embedded);
    for &name in &embedded {
        found.apps.entry(name.clone()).or_default();
    }
    let absent = found.apps.extract_if(.., |name, Sources { source, section }| {
        let stands_alone = section.as_ref().is_some_and(|section| section.stands_alone);
        source.is_none() && !stands_alone && !embedded.contains(&name)
    });
    for (name, _) in absent {
        found.warnings.push(format!("the conf has settings for {name}, but there is no such app"));
    }
    found
}

fn scan_folder(folder: &Path, host: Option<&str>, found: &mut ScanResult) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if file_name.starts_with('.') || file_name == "__MACOSX" || file_name == "lost+found" {
            continue;
        }
        let Some(source) = Source::at(path) else { continue };
        let base = match file_name.rsplit_once('.') {
            _ if !source.is_zip => &file_name,
            Some((base, extension)) if extension.eq_ignore_ascii_case("zip") => base,
            Some((_, "war" | "jar" | "so" | "gz" | "tgz" | "html")) => {
                found.warnings.push(format!(
                    "{} is not served: an app is a folder or a zip, holding public/ or lib/",
                    source.path.display()
                ));
                continue;
            }
            _ => continue,
        };
        let Some(name) = AppName::new(host, base) else {
            found.warnings.push(format!("{file_name:?} is not served: no path has that name"));
            continue;
        };
        // A zip is what a folder of the same name was packed into, or unpacked from.
        let known = &mut found.apps.entry(name).or_default().source;
        if known.is_none() || source.is_zip {
            *known = Some(source);
        }
    }
    Ok(())
}

/// Looks once, and changes nothing. Gives the name of every app that is on disk, has a section in
/// the conf or is embedded, and what the deployer would warn of.
pub fn dry_run<'a>(
    config: &DeployConfig,
    embedded: impl Iterator<Item = &'a AppName>,
) -> (Vec<String>, Vec<String>) {
    let ScanResult { apps, warnings, .. } = scan(config, embedded);
    let names: BTreeSet<_> = apps.keys().chain(config.sections.keys()).collect();
    (names.iter().map(ToString::to_string).collect(), warnings)
}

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
