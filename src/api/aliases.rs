//! The other paths of a file in `public/`, by which a filter guards it too.
//!
//! A file is reached by its own path, by its folder's if it is a welcome file, by any missing path
//! if it is the single page, and by the path of a compressed copy.

use std::io::ErrorKind;

use http::Method;

use super::Request;
use super::running::Running;

/// What a precompressed copy adds to a file's name.
pub(crate) const COMPRESSED: [&str; 3] = [".gz", ".br", ".zst"];

impl Running {
    /// The paths of every file that might answer `path`. It does not look at the disk.
    pub(super) fn possible_aliases<'a>(&'a self, path: &'a str) -> impl Iterator<Item = String> {
        self.candidates(path).flat_map(|file| self.paths_of(&file))
    }

    /// The paths of the file that is to answer this request, if one is. It may block.
    pub(super) fn aliases(&self, request: &Request) -> Vec<String> {
        let path = request.original_path();
        let mut aliases = Vec::new();
        let Some(public) = &self.context.environment.public else { return aliases };
        if self.router.find(request.method(), path).is_some() || !self.has_file_for(request) {
            return aliases;
        }
        for file in self.candidates(path) {
            let opened = public.open(&file);
            // A file that fails to open may still be served from the cache, so it counts.
            if !opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                aliases.extend(self.paths_of(&file));
            }
            if opened.is_ok() {
                break;
            }
        }
        aliases
    }

    /// Whether the container has a file for the request's target path.
    pub(super) fn has_file_for(&self, request: &Request) -> bool {
        // The single page stands in for a path with an extension only when a browser navigates.
        let is_navigation = || {
            request.dispatches.is_empty()
                && matches!(*request.method(), Method::GET | Method::HEAD)
                && request.header("accept").is_some_and(|accept| accept.contains("text/html"))
        };
        self.context.environment.public.as_ref().is_some_and(|public| {
            let page = self.stand_ins.fallback.as_ref();
            public.contains(request.target_path())
                || page.is_some_and(|page| is_navigation() && public.contains(page))
        })
    }

    /// The files that are tried for `path`, in order.
    fn candidates<'a>(&'a self, path: &'a str) -> impl Iterator<Item = String> {
        let files = |path: &str| match path.ends_with('/') {
            true => self.stand_ins.welcome.iter().map(|name| format!("{path}{name}")).collect(),
            false => vec![path.to_owned()],
        };
        std::iter::once(path).chain(self.stand_ins.fallback.as_deref()).flat_map(files)
    }

    fn paths_of(&self, file: &str) -> Vec<String> {
        let plain = COMPRESSED.iter().find_map(|suffix| file.strip_suffix(suffix));
        let folders = self.stand_ins.welcome.iter().filter_map(|name| {
            let folder = plain.unwrap_or(file).strip_suffix(name.as_str())?;
            (folder.ends_with('/') && !self.router.matches(folder)).then_some(folder)
        });
        std::iter::once(file).chain(plain).chain(folders).map(str::to_owned).collect()
    }
}
