//! Which of an app's files go into its zip, and the writing of that zip.
//!
//! Everything goes in but sources, build output and what may be secret. A link is packed as what
//! it points to, and only if the server would have followed it.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{Result, cannot};
use crate::sys::FileStamp;

/// At the top of a cargo package.
const CARGO_FILES: [&str; 8] =
    ["Cargo.toml", "Cargo.lock", "src", "tests", "benches", "examples", "target", "vendor"];
const SECRET_ENDINGS: [&str; 6] = [".pem", ".key", ".p12", ".pfx", "id_rsa", "id_ed25519"];
/// What editors, tools and people add to the name of a copy, besides digits and punctuation. `t`
/// and `z` are in timestamps.
const COPY_WORDS: &str = "back backup bak bck bk bkp copy disabled dpkg gz local new old orig \
    original prev previous rej rpmnew rpmsave sav save saved swo swp t temp tmp txt v z";
/// Cargo and other tools mark their output folders with a file of this name.
pub(super) const CACHE_TAG: &str = "CACHEDIR.TAG";

/// The user's exceptions to the rules.
#[derive(clap::Args, Clone)]
pub(super) struct FileSelection {
    /// Pack this file or folder of the app, and all that is in it, whatever the usual rules say
    #[arg(long, value_name = "PATH", value_parser = within_app)]
    include: Vec<PathBuf>,
    /// Leave out this file or folder of the app
    #[arg(long, value_name = "PATH", value_parser = within_app)]
    pub exclude: Vec<PathBuf>,
}

fn within_app(text: &str) -> std::result::Result<PathBuf, &'static str> {
    let parts = Path::new(text).components().filter(|part| *part != Component::CurDir);
    let path: PathBuf = parts.collect();
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    if !is_plain || path.as_os_str().is_empty() {
        return Err("write it from the app's folder, as in data/seed.db");
    }
    Ok(path)
}

/// The files of a zip. Two are equal if they would make the same zip.
#[derive(Default, PartialEq)]
pub(super) struct Contents {
    /// By name in the zip.
    files: BTreeMap<String, (PathBuf, FileStamp)>,
    /// Left out for a reason that the user may not expect.
    pub skipped_secrets: Vec<PathBuf>,
    /// Written as `library` at the top of the zip's `app.toml`.
    pub library_to_name: Option<String>,
}

struct Walk<'a> {
    root: &'a Path,
    /// Whether the app is a cargo package, whose sources are left out.
    is_package: bool,
    /// Whether the app runs a program, which may need `node_modules`.
    is_external: bool,
    selection: &'a FileSelection,
    contents: Contents,
    /// The folders being read, canonical, to notice a link that leads back into one.
    ancestors: Vec<PathBuf>,
}

impl Contents {
    /// Lists the files of the app in `root`, a canonical path.
    pub fn collect(
        root: &Path,
        selection: &FileSelection,
        is_package: bool,
        is_external: bool,
    ) -> Result<Self> {
        let (contents, ancestors) = Default::default();
        let mut walk = Walk { root, selection, is_package, is_external, contents, ancestors };
        walk.visit(Path::new(""), false)?;
        for path in &selection.include {
            walk.visit(path, true)?;
        }
        Ok(walk.contents)
    }

    /// Adds something that cargo built to a folder of the zip.
    pub fn add_built(&mut self, folder: &str, file: &Path) -> Result {
        self.add(&Path::new(folder).join(file.file_name().unwrap_or_default()), file)
    }

    fn add(&mut self, name: &Path, file: &Path) -> Result {
        let name = name.to_str().filter(|name| !name.contains('\\'));
        let name = name.ok_or("its name is not UTF-8, or holds a backslash");
        let name = name.map_err(cannot("pack", file))?;
        let stamp = FileStamp::of(&file.metadata().map_err(cannot("pack", file))?);
        self.files.insert(name.into(), (file.into(), stamp));
        Ok(())
    }

    pub fn has_folder(&self, folder: &str) -> bool {
        self.files.keys().any(|name| Path::new(name).starts_with(folder))
    }

    /// The names of the libraries in `lib/`.
    pub fn libraries(&self) -> Vec<&str> {
        let names = self.files.keys().filter_map(|name| name.strip_prefix("lib/"));
        names.filter(|name| name.ends_with(".so") && !name.contains('/')).collect()
    }

    pub fn file_count(&self) -> usize {
        self.copied().count() + usize::from(self.library_to_name.is_some())
    }

    /// The files that go in as they are.
    fn copied(&self) -> impl Iterator<Item = (&String, &PathBuf)> {
        let files = self.files.iter().map(|(name, (path, _))| (name, path));
        files.filter(|(name, _)| self.library_to_name.is_none() || *name != "app.toml")
    }

    /// The app's `app.toml`, if it has one, below a line that names `library`.
    fn manifest_naming(&self, library: &str) -> io::Result<String> {
        let own = self.files.get("app.toml").map(|(path, _)| fs::read_to_string(path));
        let (library, own) = (toml::Value::from(library), own.transpose()?.unwrap_or_default());
        Ok(format!("library = {library}\n{}", own.trim_start_matches('\u{feff}')))
    }

    /// Writes under a hidden name and then renames, so that a server never sees half a zip.
    pub fn write_zip(&self, output: &Path, method: CompressionMethod) -> Result {
        let write = || -> Result {
            let folder = output.parent().unwrap_or(output);
            fs::create_dir_all(folder)?;
            let mut hidden = tempfile::Builder::new();
            let temporary =
                hidden.permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
            let mut zip = ZipWriter::new(BufWriter::new(temporary.as_file()));
            let options = SimpleFileOptions::default().compression_method(method);
            if let Some(library) = &self.library_to_name {
                zip.start_file("app.toml", options.unix_permissions(0o644))?;
                zip.write_all(self.manifest_naming(library)?.as_bytes())?;
            }
            for (name, path) in self.copied() {
                let mut file = File::open(path).map_err(cannot("read", path))?;
                let metadata = file.metadata()?;
                let options = options
                    .unix_permissions(if metadata.mode() & 0o100 == 0 { 0o644 } else { 0o755 })
                    .large_file(metadata.len() > u64::from(u32::MAX / 2));
                zip.start_file(name, options)?;
                io::copy(&mut file, &mut zip)?;
            }
            zip.finish()?.flush()?;
            temporary.as_file().sync_all()?;
            temporary.persist(output)?;
            Ok(())
        };
        Ok(write().map_err(cannot("write", output))?)
    }
}

impl Walk<'_> {
    /// Adds `relative` and, if it is a folder, what it holds.
    fn visit(&mut self, relative: &Path, is_forced: bool) -> Result {
        let path = self.root.join(relative);
        let real = path.canonicalize().map_err(cannot("pack", &path))?;
        if !is_forced && !real.starts_with(self.link_root(relative, &real)) {
            let fix = format!("add --include {0} or --exclude {0}", relative.display());
            let place = if relative.starts_with("public") { "public/" } else { "the app" };
            return Err(format!("{} is a link out of {place}: {fix}", path.display()).into());
        }
        if real.is_file() {
            return self.contents.add(relative, &real);
        }
        if !real.is_dir() || self.ancestors.contains(&real) {
            return Ok(());
        }
        self.ancestors.push(real);
        for entry in fs::read_dir(&path).map_err(cannot("read", &path))? {
            let child = relative.join(entry?.file_name());
            let FileSelection { include, exclude } = self.selection;
            if exclude.contains(&child) || include.contains(&child) {
                continue;
            }
            if is_forced || !(self.is_ignored(&child) || self.skip_if_secret(&child)) {
                self.visit(&child, is_forced)?;
            }
        }
        self.ancestors.pop();
        Ok(())
    }

    /// The folder that a link at `relative` has to stay within.
    fn link_root(&self, relative: &Path, real: &Path) -> PathBuf {
        match relative.strip_prefix("public") {
            // public/ itself may be a link, as to a front end's output.
            Ok(within) if within.as_os_str().is_empty() => real.into(),
            Ok(_) => self.ancestors[1].clone(),
            Err(_) => self.root.into(),
        }
    }

    /// Whether this is source code, build output or a tool's own file.
    fn is_ignored(&self, relative: &Path) -> bool {
        let name = relative.file_name().unwrap_or_default().to_string_lossy();
        let path = self.root.join(relative);
        let is_tool_file = name.starts_with(".git") || name == ".DS_Store" || name.ends_with('~');
        if is_tool_file || relative.starts_with("public") {
            return is_tool_file;
        }
        let is_top = relative.components().count() == 1;
        let is_rust = is_top && CARGO_FILES.contains(&&*name)
            || name.ends_with(".rs")
            || path.join("Cargo.toml").exists();
        is_rust && self.is_package
            || path.join(CACHE_TAG).exists() && !name.starts_with('.')
            || is_top && name.ends_with(".zip")
            || name == "node_modules" && !self.is_external
    }

    /// Leaves out, and notes, what may be secret.
    fn skip_if_secret(&mut self, relative: &Path) -> bool {
        let name = relative.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        // Libraries bring certificates and hidden files of their own, and need them.
        if relative.iter().any(|part| part == "node_modules" || part == "site-packages") {
            return false;
        }
        let is_key = SECRET_ENDINGS.iter().any(|ending| is_or_copies(&name, ending));
        let is_secret = name.trim_start_matches('#').starts_with('.') && name != ".well-known"
            || is_or_copies(&name, ".env")
            || is_key && !relative.starts_with("public");
        if is_secret {
            self.contents.skipped_secrets.push(relative.into());
        }
        is_secret
    }
}

/// Whether `name` has this ending, or is a copy of a file that has, as `#a.env#` and `a.env.bak` are.
fn is_or_copies(name: &str, ending: &str) -> bool {
    let Some((_, added)) = name.rsplit_once(ending) else { return false };
    let mut words = added.split(|it: char| !it.is_alphabetic()).filter(|word| !word.is_empty());
    words.all(|word| COPY_WORDS.split(' ').any(|known| known == word))
}
