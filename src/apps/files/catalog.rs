//! What each path of a folder leads to, remembered for up to a second.
//!
//! An entry is never used more than [`TRUSTED`] after the disk was looked at. One that is used
//! after [`RECHECKED`] joins a batch that is looked at again in the background, so a busy file
//! keeps no request waiting, and thousands of them cost few thread switches.

use parking_lot::Mutex;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use tokio::sync::OwnedMutexGuard;
use tokio::task::spawn_blocking;

use super::FilesConfig;
use super::body::Source;
use super::cache::{Cache, Charge};
use super::representation::Representation;
use super::resource::{Choice, Resource};
use super::root::{Folder, Opened, Root};
use crate::exchange::compress;

const TRUSTED: Duration = Duration::from_millis(950);
const RECHECKED: Duration = Duration::from_millis(600);
const BATCH_GATHERS: Duration = Duration::from_millis(20);
/// How many different paths of one folder can be loading at once.
const TURNS: usize = 64;
/// About what an entry takes besides its path, and what a file's headers add to that.
const ENTRY_BYTES: usize = 192;
const FILE_BYTES: usize = 2048;

/// The memory that the files of all apps may take, unless [`set_cache_size`] says otherwise.
pub const DEFAULT_CACHE_SIZE: usize = 256 << 20;

pub(super) static FILES: Cache<Entry> = Cache::new(DEFAULT_CACHE_SIZE);
/// Kept apart, so that a flood of made-up paths evicts no file.
static MISSES: Cache<Entry> = Cache::new(2 << 20);

/// Sets the memory that the files of all apps may take. With 0, every request reads the disk.
pub fn set_cache_size(bytes: usize) {
    FILES.set_limit(bytes);
}

/// The memory that the cache takes now, in bytes.
#[derive(Clone, Copy, Debug)]
#[cfg(test)]
pub struct CacheUsage {
    /// For files and their compressed forms.
    pub files: usize,
    /// For paths that lead to no file.
    pub misses: usize,
}

/// The memory that the cache takes now.
#[cfg(test)]
pub fn cache_usage() -> CacheUsage {
    CacheUsage { files: FILES.used(), misses: MISSES.used() }
}

pub(super) struct Catalog {
    pub(super) settings: FilesConfig,
    pub(super) compression: compress::CompressionConfig,
    root: Root,
    /// Tells this folder's entries from the others' in the caches.
    id: u64,
    hasher: RandomState,
    opened: Instant,
    /// Makes a crowd that wants one path wait for a single load.
    turns: [Arc<tokio::sync::Mutex<()>>; TURNS],
    /// The next batch. Each entry is here at most once.
    due: Mutex<Vec<Arc<Entry>>>,
}

pub(super) struct Entry {
    pub(super) found: Found,
    catalog: u64,
    path: Box<str>,
    /// Milliseconds from `Catalog::opened` to just before the disk was last looked at.
    checked: AtomicU64,
    is_due: AtomicBool,
    charge: Option<Charge>,
}

pub(super) enum Found {
    File(Arc<Resource>),
    /// A folder, named without its final slash.
    Folder,
    Unreadable,
    Nothing,
}

impl Catalog {
    pub(super) fn open(
        root: &Path,
        settings: FilesConfig,
        compression: compress::CompressionConfig,
    ) -> io::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Ok(Self {
            settings,
            compression,
            root: Root::open(root)?,
            id: NEXT_ID.fetch_add(1, Relaxed),
            hasher: RandomState::new(),
            opened: Instant::now(),
            turns: std::array::from_fn(|_| Arc::default()),
            due: Mutex::default(),
        })
    }

    pub(super) async fn look_up(self: &Arc<Self>, path: &str) -> io::Result<Arc<Entry>> {
        match self.trusted(path) {
            Some(entry) => Ok(entry),
            None => Box::pin(self.load(path)).await,
        }
    }

    /// Gets a form of a file ready that is not in memory: compresses it once, or opens it.
    pub(super) async fn prepare(
        self: &Arc<Self>,
        resource: &Arc<Resource>,
        choice: Choice,
    ) -> io::Result<(Representation, Source)> {
        let turn = self.turn(resource.name()).await;
        let (catalog, resource) = (self.clone(), resource.clone());
        spawn_blocking(move || {
            let _turn = turn;
            resource.prepare(choice, &catalog.root, &catalog.settings, &catalog.compression)
        })
        .await?
    }

    /// Whether `path` leads to anything. Reads no content. Blocks.
    pub(super) fn exists(&self, path: &str) -> bool {
        if let Some(entry) = self.remembered(path).filter(|entry| self.age(entry) < TRUSTED) {
            return !matches!(entry.found, Found::Nothing);
        }
        let now = self.now();
        // A failure counts as something, so that serving it reports the failure.
        let is_missing =
            matches!(self.resolve(&self.root.folder(), path), Ok((_, Opened::Nothing)));
        if is_missing {
            self.remember(path, Found::Nothing, now);
        }
        !is_missing
    }

    pub(super) fn open_file(&self, path: &str) -> io::Result<File> {
        match self.resolve(&self.root.folder(), path)? {
            (_, Opened::File(file, _)) => Ok(file),
            (_, Opened::Unreadable) => Err(io::ErrorKind::PermissionDenied.into()),
            (_, Opened::Folder | Opened::Nothing) => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn trusted(self: &Arc<Self>, path: &str) -> Option<Arc<Entry>> {
        let entry = self.remembered(path)?;
        let age = self.age(&entry);
        if (RECHECKED..TRUSTED).contains(&age) && !entry.is_due.swap(true, Relaxed) {
            self.recheck_soon(entry.clone());
        }
        (age < TRUSTED).then_some(entry)
    }

    fn remembered(&self, path: &str) -> Option<Arc<Entry>> {
        let key = self.hasher.hash_one(path);
        let entry = FILES.get(key).or_else(|| MISSES.get(key))?;
        (entry.catalog == self.id && *entry.path == *path).then_some(entry)
    }

    async fn load(self: &Arc<Self>, path: &str) -> io::Result<Arc<Entry>> {
        let turn = self.turn(path).await;
        if let Some(entry) = self.trusted(path) {
            return Ok(entry);
        }
        let (catalog, path) = (self.clone(), path.to_owned());
        spawn_blocking(move || {
            let _turn = turn;
            let now = catalog.now();
            catalog.check(&catalog.root.folder(), &path, catalog.remembered(&path), now)
        })
        .await?
    }

    async fn turn(&self, path: &str) -> OwnedMutexGuard<()> {
        self.turns[self.hasher.hash_one(path) as usize % TURNS].clone().lock_owned().await
    }

    #[cold]
    fn recheck_soon(self: &Arc<Self>, entry: Arc<Entry>) {
        let mut due = self.due.lock();
        due.push(entry);
        let starts_batch = due.len() == 1;
        drop(due);
        if starts_batch {
            let catalog = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(BATCH_GATHERS).await;
                spawn_blocking(move || catalog.recheck_batch());
            });
        }
    }

    fn recheck_batch(&self) {
        let batch = std::mem::take(&mut *self.due.lock());
        let (now, folder) = (self.now(), self.root.folder());
        for entry in batch {
            // After a failure the entry runs out, and the request that then looks reports it.
            let _ = self.check(&folder, &entry.path, Some(entry.clone()), now);
        }
    }

    /// Looks at the disk, and keeps the `known` entry if nothing has changed.
    fn check(
        &self,
        folder: &Folder,
        path: &str,
        known: Option<Arc<Entry>>,
        now: u64,
    ) -> io::Result<Arc<Entry>> {
        let before = known.as_ref().map(|entry| &entry.found);
        let found = match self.resolve(folder, path)? {
            (name, Opened::File(file, stamp)) => {
                let known = if let Some(Found::File(known)) = before { Some(known) } else { None };
                let settings = (&self.settings, &self.compression);
                Found::File(Resource::load(folder, name, (file, stamp), known, settings)?)
            }
            (name, Opened::Unreadable) => {
                if !matches!(before, Some(Found::Unreadable)) {
                    let root = self.root.path().display();
                    tracing::warn!("the server's user may not read {name:?} in {root}");
                }
                Found::Unreadable
            }
            (_, Opened::Folder) => Found::Folder,
            (_, Opened::Nothing) => Found::Nothing,
        };
        match known {
            Some(entry) if entry.found.is_same(&found) => {
                entry.checked.fetch_max(now, Relaxed);
                entry.is_due.store(false, Relaxed);
                Ok(entry)
            }
            _ => Ok(self.remember(path, found, now)),
        }
    }

    /// Opens `path`, or the welcome file if it ends in a slash, and gives the name that it used.
    fn resolve(&self, folder: &Folder, path: &str) -> io::Result<(String, Opened)> {
        if !path.ends_with('/') {
            return Ok((path.into(), folder.open(path)?));
        }
        for welcome in self.settings.welcome() {
            let name = format!("{path}{welcome}");
            if let opened @ (Opened::File(..) | Opened::Unreadable) = folder.open(&name)? {
                return Ok((name, opened));
            }
        }
        Ok((path.into(), Opened::Nothing))
    }

    fn remember(&self, path: &str, found: Found, now: u64) -> Arc<Entry> {
        let (cache, other, bytes) = match found {
            Found::File(_) => (&FILES, &MISSES, ENTRY_BYTES + FILE_BYTES + 2 * path.len()),
            _ => (&MISSES, &FILES, ENTRY_BYTES + path.len()),
        };
        let entry = Arc::new(Entry {
            found,
            catalog: self.id,
            path: path.into(),
            checked: now.into(),
            is_due: false.into(),
            charge: cache.charge(bytes),
        });
        let key = self.hasher.hash_one(path);
        match entry.charge {
            Some(_) => cache.insert(key, entry.clone()),
            None => cache.remove(key),
        }
        other.remove(key);
        entry
    }

    fn age(&self, entry: &Entry) -> Duration {
        Duration::from_millis(self.now().saturating_sub(entry.checked.load(Relaxed)))
    }

    fn now(&self) -> u64 {
        self.opened.elapsed().as_millis() as u64
    }
}

impl Drop for Catalog {
    fn drop(&mut self) {
        for cache in [&FILES, &MISSES] {
            cache.remove_all(|entry| entry.catalog == self.id);
        }
    }
}

impl Found {
    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(one), Self::File(other)) => Arc::ptr_eq(one, other),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}
