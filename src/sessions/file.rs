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

use super::backend::Id;

const FORMAT: u64 = 1;
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
const TIMES: TableDefinition<(&str, u128), (u64, u64)> = TableDefinition::new("times");
const DATA: TableDefinition<(&str, u128), &[u8]> = TableDefinition::new("data");

/// The sessions themselves are in memory already.
const PAGE_CACHE: usize = 4 << 20;

type DbResult<T = ()> = Result<T, Box<dyn Error>>;

/// When a session was last used, and when it ends unless it is used again.
#[derive(Clone, Copy)]
pub struct Times {
    pub used: u64,
    pub expires: u64,
}

/// What the file must be told about a session.
pub enum Change {
    Used(Times),
    Written(Times, Arc<[u8]>),
    Removed(Times),
}

pub struct SessionFile {
    folder: PathBuf,
    /// `None` until it is needed, and after a failure, when redb must open it anew.
    database: Option<Database>,
    /// Held even while the database is not open. Dropped after it.
    lock: Option<File>,
}

impl SessionFile {
    pub fn new(work_dir: &Path) -> Self {
        Self { folder: work_dir.join("sessions"), database: None, lock: None }
    }

    /// Passes each saved session to `restore`. It only reads, as the disk may be full.
    pub fn load(&mut self, restore: impl Fn(&str, Id, Times, Arc<[u8]>)) -> io::Result<()> {
        match self.path().try_exists() {
            Ok(false) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => return Ok(()),
            _ => {}
        }
        self.with_database("load", |database| {
            let transaction = database.begin_read()?;
            let (times, data) = (transaction.open_table(TIMES)?, transaction.open_table(DATA)?);
            for row in times.iter()? {
                let (key, value) = row?;
                let ((app, id), (used, expires)) = (key.value(), value.value());
                if let Some(data) = data.get((app, id))? {
                    restore(app, Id(id), Times { used, expires }, data.value().into());
                }
            }
            Ok(())
        })
    }

    pub fn save(&mut self, apps: &[(&str, Vec<(Id, Change)>)]) -> io::Result<()> {
        self.with_database("save", |database| {
            let transaction = database.begin_write()?;
            for (app, changes) in apps {
                let mut times = transaction.open_table(TIMES)?;
                let mut data = transaction.open_table(DATA)?;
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
        })
    }

    fn with_database(
        &mut self,
        verb: &str,
        work: impl FnOnce(&Database) -> DbResult,
    ) -> io::Result<()> {
        let result = self.database.take().map_or_else(|| self.open(), Ok).and_then(|database| {
            work(&database)?;
            self.database = Some(database);
            Ok(())
        });
        let path = self.path();
        result.map_err(|cause| {
            io::Error::other(format!("cannot {verb} sessions in {}: {cause}", path.display()))
        })
    }

    fn open(&mut self) -> DbResult<Database> {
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

    fn create(&self) -> DbResult {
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

fn open_database(file: File) -> DbResult<Database> {
    Ok(Database::builder()
        .set_cache_size(PAGE_CACHE)
        .create_with_backend(FileBackend::new(file))?)
}

fn format(database: &Database) -> DbResult<u64> {
    let meta = database.begin_read()?.open_table(META)?;
    Ok(meta.get("format")?.ok_or("it does not say its format")?.value())
}
