//! Serves an app's `public/` folder from the I/O threads.
//!
//! A file that is in the cache is answered at once, with no system call. Whatever touches the disk
//! or compresses runs on tokio's blocking pool, one short step at a time, so that a slow client
//! holds no thread.

mod body;
mod cache;
mod catalog;
mod conditions;
mod media_type;
mod range;
mod representation;
mod resource;
mod root;
mod service;
mod settings;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use http::header::{ACCEPT, ALLOW, RANGE, VARY};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};

pub use catalog::{DEFAULT_CACHE_SIZE, set_cache_size};
pub use range::spans as range_spans;
pub use service::FileService;
pub use settings::FilesConfig;

use self::catalog::{Catalog, Entry, Found};
use self::representation::Purpose;
use self::resource::{Choice, Resource};
use crate::api::{CleanPath, Error, IndexFiles, PublicFiles};
use crate::exchange::compress;
use crate::exchange::{Response, add_slash, error_response};

/// One app's static files. Nothing outside the folder can be reached through it.
pub struct PublicFolder {
    catalog: Arc<Catalog>,
}

/// In a request's extensions: the `fallback` is behind a guard that this request has not passed.
#[derive(Clone)]
pub struct NoFallback;

impl PublicFolder {
    /// Checks that `root` is a folder that can be served. Blocks.
    pub fn open(
        root: &Path,
        settings: FilesConfig,
        compression: compress::CompressionConfig,
    ) -> io::Result<Self> {
        Ok(Self { catalog: Arc::new(Catalog::open(root, settings, compression)?) })
    }

    /// Answers a request for `within`, the part of `path` below the app. `None` if there is no
    /// such file.
    pub async fn serve(&self, head: &Parts, path: &CleanPath, within: &str) -> Option<Response> {
        let reads = matches!(head.method, Method::GET | Method::HEAD);
        let entry = match self.catalog.look_up(within).await {
            Ok(entry) => entry,
            Err(error) => return Some(failure(within, &error)),
        };
        match &entry.found {
            Found::Folder if reads => Some(add_slash(head, path)),
            Found::Nothing if reads => self.fall_back(head, within).await,
            Found::File(_) if !reads => Some(method_not_allowed()),
            _ => self.answer(&entry, &head.headers, Purpose::of(head)).await,
        }
    }

    /// Sends a file as the whole body of a reply with this status, as for an error page. The
    /// request's method, conditions and ranges play no part. `None` if there is no such file.
    pub async fn serve_as(
        &self,
        status: StatusCode,
        head: &Parts,
        within: &str,
    ) -> Option<Response> {
        match self.catalog.look_up(within).await {
            Ok(entry) => self.answer(&entry, &head.headers, Purpose::Page(status)).await,
            Err(error) => Some(failure(within, &error)),
        }
    }

    /// The single page, if it stands in for `missing`. A missing script or image stays a 404.
    fn fallback_for(&self, missing: &str, wants_html: bool) -> Option<&str> {
        let page = self.catalog.settings.fallback.as_deref()?;
        let is_page = wants_html || media_type::extension(missing).is_none();
        (is_page && !root::is_hidden(missing)).then_some(page)
    }

    async fn fall_back(&self, head: &Parts, within: &str) -> Option<Response> {
        let accept = head.headers.get(ACCEPT).and_then(|accept| accept.to_str().ok());
        let wants_html = accept.is_some_and(|accept| accept.contains("text/html"));
        let page = self.fallback_for(within, wants_html)?;
        if head.extensions.get::<NoFallback>().is_some() {
            return None;
        }
        let mut reply = match self.catalog.look_up(page).await {
            Ok(entry) => self.answer(&entry, &head.headers, Purpose::of(head)).await?,
            Err(error) => failure(page, &error),
        };
        if media_type::extension(within).is_some() {
            reply.headers_mut().append(VARY, HeaderValue::from_static("Accept"));
        }
        Some(reply)
    }

    /// The names tried for a folder, in order.
    pub fn welcome_files(&self) -> &[String] {
        self.catalog.settings.welcome()
    }

    async fn answer(&self, entry: &Entry, asked: &HeaderMap, purpose: Purpose) -> Option<Response> {
        let resource = match &entry.found {
            Found::File(resource) => resource,
            Found::Unreadable => return Some(plain(StatusCode::FORBIDDEN)),
            Found::Folder | Found::Nothing => return None,
        };
        // A range is always of the file itself, whose bytes are the same on every server.
        let choice =
            match resource.varies() && !(purpose == Purpose::Get && asked.contains_key(RANGE)) {
                true => resource.choose(asked, &self.catalog.compression),
                false => Choice::Plain,
            };
        if let Some((representation, content)) = resource.in_memory(choice) {
            return Some(representation.reply(asked, purpose, content.clone().into()));
        }
        // Boxed, to keep the future small on the usual path.
        match Box::pin(self.answer_slowly(resource, choice, asked, purpose)).await {
            Ok(reply) => Some(reply),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => Some(failure(resource.name(), &error)),
        }
    }

    async fn answer_slowly(
        &self,
        resource: &Arc<Resource>,
        choice: Choice,
        asked: &HeaderMap,
        purpose: Purpose,
    ) -> io::Result<Response> {
        let (representation, source) = self.catalog.prepare(resource, choice).await?;
        Ok(representation.reply(asked, purpose, source))
    }
}

impl PublicFiles for PublicFolder {
    fn contains(&self, within: &str) -> bool {
        let fallback = self.fallback_for(within, false);
        self.catalog.exists(within) || fallback.is_some_and(|page| self.catalog.exists(page))
    }

    fn open(&self, within: &str) -> io::Result<File> {
        self.catalog.open_file(within)
    }

    fn index_files(&self) -> IndexFiles {
        let fallback = self.catalog.settings.fallback.clone();
        IndexFiles { welcome: self.welcome_files().to_vec(), fallback }
    }
}

fn method_not_allowed() -> Response {
    let mut reply = plain(StatusCode::METHOD_NOT_ALLOWED);
    reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    reply
}

/// The disk failed, or descriptors ran out. A 404 would be a lie that caches keep.
#[cold]
fn failure(within: &str, error: &io::Error) -> Response {
    tracing::error!("cannot read the static file {within:?}: {error}");
    plain(StatusCode::SERVICE_UNAVAILABLE)
}

fn plain(status: StatusCode) -> Response {
    error_response(&Error::from_status(status))
}
