//! Looks at what there is to deploy, cheaply enough to do so several times a second.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::settings::Section;
use super::{AppName, Settings};

/// All that a version is made from. A change to any of it is a new version.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Recipe {
    pub source: Option<Source>,
    pub section: Option<Section>,
}

/// An app's folder or zip, as it was when scanned.
#[derive(Clone, PartialEq)]
pub(super) struct Source {
    pub path: PathBuf,
    pub is_zip: bool,
    /// A folder's other files are read as they are needed, so a change to them needs no deploy.
    stamps: Vec<Option<Stamp>>,
}

#[derive(Clone, PartialEq)]
struct Stamp {
    inode: u64,
    /// A folder that is removed and made again often gets the same inode.
    born: Option<SystemTime>,
    /// Size and change time. A folder has neither, since they move with its content.
    content: Option<(u64, i64, i64)>,
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Self {
        let content = file.is_file().then(|| (file.len(), file.ctime(), file.ctime_nsec()));
        Self { inode: file.ino(), born: file.created().ok(), content }
    }
}

impl Source {
    fn at(path: PathBuf) -> Option<Self> {
        let stamp = |path: &Path| fs::metadata(path).ok().map(Stamp::from);
        let own = stamp(&path)?;
        let is_zip = own.content.is_some();
        let mut stamps = vec![Some(own)];
        if !is_zip {
            let parts = ["app.toml", "public", "lib"].map(|part| path.join(part));
            stamps.extend(
                parts.iter().chain(&super::layout::libraries(&path)).map(|part| stamp(part)),
            );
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
pub(super) struct Findings {
    pub recipes: BTreeMap<AppName, Recipe>,
    /// Things that look meant to be served, and are not.
    pub remarks: Vec<String>,
    /// Hosts whose folder could not be read. Their apps are left as they are.
    pub unreadable: Vec<Option<String>>,
}

impl Findings {
    /// Adds the embedded apps, and takes out and gives the sections that there is no app for.
    pub fn match_sections<'a>(
        &mut self,
        embedded: impl IntoIterator<Item = &'a AppName>,
    ) -> Vec<AppName> {
        let embedded = Vec::from_iter(embedded);
        for &name in &embedded {
            self.recipes.entry(name.clone()).or_default();
        }
        let absent = self.recipes.extract_if(.., |name, Recipe { source, section }| {
            let stands_alone = section.as_ref().is_some_and(|section| section.stands_alone);
            source.is_none() && !stands_alone && !embedded.contains(&name)
        });
        let absent: Vec<AppName> = absent.map(|(name, _)| name).collect();
        let remark = |name| format!("the conf has settings for {name}, but there is no such app");
        self.remarks.extend(absent.iter().map(remark));
        absent
    }
}

pub(super) fn scan(settings: &Settings) -> Findings {
    let mut findings = Findings::default();
    for host in &settings.hosts {
        let name = host.names.first().map(String::as_str);
        if let Some(folder) = &host.webapps
            && let Err(error) = scan_folder(folder, name, &mut findings)
        {
            findings.remarks.push(format!("cannot read webapps at {}: {error}", folder.display()));
            findings.unreadable.push(name.map(Into::into));
        }
    }
    for (name, section) in &settings.sections {
        let recipe = findings.recipes.entry(name.clone()).or_default();
        recipe.section = Some(section.clone());
        if let Some(path) = &section.source {
            recipe.source = Source::at(path.clone());
        }
    }
    findings
}

fn scan_folder(folder: &Path, host: Option<&str>, findings: &mut Findings) -> io::Result<()> {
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
                findings.remarks.push(format!(
                    "{} is not served: an app is a folder or a zip, holding public/ or lib/",
                    source.path.display()
                ));
                continue;
            }
            _ => continue,
        };
        let Some(name) = AppName::new(host, base) else {
            findings.remarks.push(format!("{file_name:?} is not served: no path has that name"));
            continue;
        };
        // A zip is what a folder of the same name was packed into, or unpacked from.
        let known = &mut findings.recipes.entry(name).or_default().source;
        if known.is_none() || source.is_zip {
            *known = Some(source);
        }
    }
    Ok(())
}

/// What a deploy would find, for checking a conf before it is used.
pub struct Survey {
    /// Every app that is on disk, has a section in the conf, or is embedded.
    pub apps: Vec<String>,
    /// What the deployer would warn of.
    pub remarks: Vec<String>,
}

impl Survey {
    /// Looks once, and changes nothing.
    pub fn take(settings: &Settings, embedded: &[AppName]) -> Self {
        let mut findings = scan(settings);
        let absent = findings.match_sections(embedded);
        let apps = findings.recipes.keys().chain(&absent).map(AppName::to_string).collect();
        Self { apps, remarks: findings.remarks }
    }
}
