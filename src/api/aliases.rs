//! The paths that a request can resolve to. App filters and conf filters both match on them.
//!
//! A file of `public/` is reached by its own path, by its folder's if it is a welcome file, and by
//! the path of a compressed copy. All that follows from the names alone. Where a symbolic link
//! leads only the disk can tell, so the container sends the request through the filters again with
//! each path that it finds there.

use std::borrow::Cow;

use super::pattern::MatchMode;

/// What a precompressed copy adds to a file's name.
const COMPRESSED: [&str; 3] = [".gz", ".br", ".zst"];

/// Whether `test` holds for `path`, or for another path of a file that may answer it.
pub fn any_alias<'a>(
    path: &'a str,
    welcome: impl Iterator<Item = &'a str> + Clone,
    mode: MatchMode,
    mut test: impl FnMut(&str) -> bool,
) -> bool {
    if test(path) {
        return true;
    }
    candidates(path, welcome.clone()).any(|file| {
        let source = compressed_source(&file, mode).unwrap_or(&file);
        let folders = welcome.clone().filter_map(|name| mode.strip_suffix(source, name));
        let folders = folders.filter(|folder| folder.ends_with('/'));
        [&file, source].into_iter().chain(folders).any(|alias| alias != path && test(alias))
    })
}

/// The files that are tried for `path`, in order: itself, or the welcome files of a folder.
pub fn candidates<'a>(
    path: &'a str,
    welcome: impl Iterator<Item = &'a str>,
) -> impl Iterator<Item = Cow<'a, str>> {
    let is_folder = path.ends_with('/');
    let welcome = welcome.take_while(move |_| is_folder);
    let welcome = welcome.map(move |name| [path, name].concat().into());
    (!is_folder).then_some(path.into()).into_iter().chain(welcome)
}

/// The file that `path` is a precompressed copy of, if it is named like one.
pub fn compressed_source(path: &str, mode: MatchMode) -> Option<&str> {
    COMPRESSED.iter().find_map(|suffix| mode.strip_suffix(path, suffix))
}
