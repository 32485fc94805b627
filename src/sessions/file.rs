//! The redb file behind the embedded store.
//!
//! Format 1 has three tables: `meta` holds the number of the format, and `times` and `data` are
//! keyed by app and id. They are apart so that a mere use does not write the data again. Each save
//! is one transaction, synced to the disk. A new file gets its name only once it is complete, so a
//! kill at any moment leaves either no file or one that opens.

use std::error::Error;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redb::backends::FileBackend;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::id::Id;
use super::memory::{Change, Times};

const FORMAT: u64 = 1;
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
const TIMES: TableDefinition<(&str, u128), (u64, u64)> = TableDefinition::new("times");
const DATA: TableDefinition<(&str, u128), &[u8]> = TableDefinition::new("data");

/// The sessions themselves are in memory already.
const PAGE_CACHE: usize = 4 << 20;

type Outcome<T> = Result<T, Box<dyn Error>>;

pub(super) struct SessionFile {
    folder: PathBuf,
    /// `None` until it is needed, and after a failure, when redb must open it anew.
    database: Option<Database>,
    /// Held even while the database is not open. Dropped after it.
    lock: Option<File>,
}

pub(super) struct Saved {
    pub(super) app: String,
    pub(super) id: Id,
    pub(super) times: Times,
    pub(super) data: Arc<[u8]>,
}

impl SessionFile {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), database: None, lock: None }
    }

    /// The saved sessions. Creates nothing if there is no file.
    pub(super) fn load(&mut self) -> io::Result<Vec<Saved>> {
        match self.path().try_exists() {
            Ok(false) => Ok(Vec::new()),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok(Vec::new()),
            _ => self.using("load", load),
        }
    }

    pub(super) fn save(&mut self, changes: &[(&str, Vec<(Id, Change)>)]) -> io::Result<()> {
        self.using("save", |database| save(database, changes))
    }

    fn using<T>(
        &mut self,
        verb: &str,
        work: impl FnOnce(&Database) -> Outcome<T>,
    ) -> io::Result<T> {
        let outcome = self.database.take().map_or_else(|| self.open(), Ok).and_then(|database| {
            let value = work(&database)?;
            self.database = Some(database);
            Ok(value)
        });
        outcome.map_err(|cause| {
            io::Error::other(format!(
                "cannot {verb} sessions in {}: {cause}",
                self.path().display()
            ))
        })
    }

    fn open(&mut self) -> Outcome<Database> {
        if self.lock.is_none() {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let lock = open_private(&self.folder.join("lock"))?;
            lock.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::other(
                    "another server is using the file; give each server a work folder of its \
                     own, or share sessions through Redis or Valkey",
                ),
                TryLockError::Error(error) => error,
            })?;
            self.lock = Some(lock);
        }
        if !self.path().try_exists()? {
            self.create()?;
        }
        let unusable =
            |cause| format!("{cause}; if the file is damaged, move it away to start afresh");
        let database = open_database(open_private(&self.path())?).map_err(unusable)?;
        match format(&database).map_err(unusable)? {
            FORMAT => Ok(database),
            other => Err(format!(
                "a newer Quaycat wrote it in format {other}, and this one reads format {FORMAT}; \
                 upgrade, or move the file away to start afresh"
            )
            .into()),
        }
    }

    fn create(&self) -> Outcome<()> {
        let draft = self.folder.join("sessions.new");
        let file = open_private(&draft)?;
        file.set_len(0)?;
        let database = open_database(file)?;
        let transaction = database.begin_write()?;
        transaction.open_table(META)?.insert("format", FORMAT)?;
        transaction.open_table(TIMES)?;
        transaction.open_table(DATA)?;
        transaction.commit()?;
        database.close()?;
        fs::rename(draft, self.path())?;
        Ok(File::open(&self.folder)?.sync_all()?)
    }

    fn path(&self) -> PathBuf {
        self.folder.join("sessions.redb")
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn open_database(file: File) -> Outcome<Database> {
    Ok(Database::builder()
        .set_cache_size(PAGE_CACHE)
        .create_with_backend(FileBackend::new(file))?)
}

fn format(database: &Database) -> Outcome<u64> {
    let meta = database.begin_read()?.open_table(META)?;
    Ok(meta.get("format")?.ok_or("it does not say its format")?.value())
}

/// Only reads, as the disk may be full. What has expired is swept and removed as usual.
fn load(database: &Database) -> Outcome<Vec<Saved>> {
    let transaction = database.begin_read()?;
    let (times, data) = (transaction.open_table(TIMES)?, transaction.open_table(DATA)?);
    let mut sessions = Vec::new();
    for row in times.iter()? {
        let (key, value) = row?;
        let ((app, id), (used, expires)) = (key.value(), value.value());
        sessions.extend(data.get((app, id))?.map(|data| Saved {
            app: app.into(),
            id: Id(id),
            times: Times { used, expires },
            data: data.value().into(),
        }));
    }
    Ok(sessions)
}

fn save(database: &Database, apps: &[(&str, Vec<(Id, Change)>)]) -> Outcome<()> {
    let transaction = database.begin_write()?;
    for (app, changes) in apps {
        let (mut times, mut data) = (transaction.open_table(TIMES)?, transaction.open_table(DATA)?);
        for (Id(id), change) in changes {
            let key = (*app, *id);
            if let Change::Used(at) | Change::Written(at, _) = change {
                times.insert(key, (at.used, at.expires))?;
            } else {
                times.remove(key)?;
                data.remove(key)?;
            }
            if let Change::Written(_, bytes) = change {
                data.insert(key, &**bytes)?;
            }
        }
    }
    Ok(transaction.commit()?)
}
