//! The access log: its settings, and how a change of them reaches the I/O threads.
//!
//! Each installed format has a number that is never used again. A thread keeps a [`ThreadLog`] for
//! the last number that it saw, so a request costs one shared load here and, once the thread has
//! spare buffers, no allocation. A request under way keeps the format that it began with.

use parking_lot::Mutex;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::{request, response};
use jiff::tz::TimeZone;

use super::line::{Completion, ConnectionInfo, FieldValues, LineFormatter};
use super::output::{Destination, Output, Stream};
use super::pattern::Pattern;
use super::writer::LogWriter;
use crate::api::Peer;
use crate::config::{self, Table};

/// How long the writer lets lines gather.
const LINGER: Duration = Duration::from_millis(200);
/// How many [`FieldValues`] a thread keeps for reuse.
const MAX_SPARE_BUFFERS: usize = 1024;
/// The generation number of a log that is off.
const OFF: u64 = 0;

/// The `[access_log]` section.
#[derive(Clone, Debug, PartialEq)]
pub struct AccessLogConfig {
    destination: Destination,
    pattern: Pattern,
}

impl AccessLogConfig {
    /// Reads the section.
    pub fn read(table: &mut Table) -> config::Result<Self> {
        let pattern = table.get("format")?.unwrap_or_else(Pattern::common);
        Ok(Self { destination: Destination::read(table)?, pattern })
    }
}

/// An access log whose file is open, and that can be installed without failing.
pub struct PreparedAccessLog(Option<(Generation, Output)>);

/// One installed format.
#[derive(Clone)]
struct Generation {
    number: u64,
    pattern: Pattern,
    zone: TimeZone,
    writer: Arc<LogWriter>,
}

#[derive(Default)]
pub(super) struct AccessLog {
    /// The number of `generation`, to be read without its lock.
    number: AtomicU64,
    generation: Mutex<Option<Generation>>,
    /// Started when first needed, then kept, so that two writers never rotate one file.
    writer: Mutex<Option<Arc<LogWriter>>>,
}

thread_local! {
    static THREAD_LOG: RefCell<Option<Rc<ThreadLog>>> = const { RefCell::new(None) };
}

impl AccessLog {
    pub(super) fn prepare(
        &self,
        config: Option<&AccessLogConfig>,
    ) -> config::Result<PreparedAccessLog> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(OFF + 1);
        let Some(AccessLogConfig { destination, pattern }) = config else {
            return Ok(PreparedAccessLog(None));
        };
        let output = destination.open(Stream::Stdout)?;
        let mut slot = self.writer.lock();
        let writer = match &*slot {
            Some(writer) => writer,
            None => {
                let started = LogWriter::start("access log", LINGER);
                slot.insert(Arc::new(started.map_err(|error| destination.start_error(&error))?))
            }
        };
        let generation = Generation {
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            pattern: pattern.clone(),
            zone: TimeZone::system(),
            writer: writer.clone(),
        };
        Ok(PreparedAccessLog(Some((generation, output))))
    }

    pub(super) fn install(&self, prepared: PreparedAccessLog) {
        let (generation, output) = prepared.0.unzip();
        let mut current = self.generation.lock();
        if let Some(writer) = self.writer() {
            writer.redirect(output);
        }
        self.number.store(generation.as_ref().map_or(OFF, |generation| generation.number), Relaxed);
        *current = generation;
    }

    pub(super) fn writer(&self) -> Option<Arc<LogWriter>> {
        self.writer.lock().clone()
    }

    pub(super) fn is_on(&self) -> bool {
        self.number.load(Relaxed) != OFF
    }

    /// Starts a request's line. Not inlined, so that a request costs little while the log is off.
    #[inline(never)]
    pub(super) fn begin(
        &self,
        head: Option<&request::Parts>,
        peer: &Peer,
        connection: &ConnectionInfo,
    ) -> Option<AccessLogEntry> {
        let local = self.thread_log(self.number.load(Relaxed))?;
        let mut values = local.spare.borrow_mut().pop().unwrap_or_default();
        values.begin(&local.generation.pattern, head, peer, connection);
        Some(AccessLogEntry { local, values })
    }

    fn thread_log(&self, number: u64) -> Option<Rc<ThreadLog>> {
        THREAD_LOG.with_borrow_mut(|local| {
            if local.as_ref().is_none_or(|local| local.generation.number != number) {
                *local = self.generation.lock().clone().map(|generation| {
                    let formatter =
                        LineFormatter::new(&generation.pattern, generation.zone.clone()).into();
                    Rc::new(ThreadLog { generation, formatter, spare: RefCell::default() })
                });
            }
            local.clone()
        })
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        // Threads may keep their `ThreadLog`s, and so the writer, for longer than the file is wanted.
        self.install(PreparedAccessLog(None));
    }
}

/// What one thread needs to write lines in one format.
struct ThreadLog {
    generation: Generation,
    formatter: RefCell<LineFormatter>,
    #[expect(clippy::vec_box, reason = "the box moves into a record, which stays small")]
    spare: RefCell<Vec<Box<FieldValues>>>,
}

/// The line of a request under way.
pub(super) struct AccessLogEntry {
    local: Rc<ThreadLog>,
    values: Box<FieldValues>,
}

impl AccessLogEntry {
    pub(super) fn set_peer(&mut self, peer: &Peer) {
        self.values.set_peer(&self.local.generation.pattern, peer);
    }

    pub(super) fn set_response(&mut self, head: &response::Parts, started: Instant) {
        self.values.set_response(&self.local.generation.pattern, head, started);
    }

    #[inline(never)]
    pub(super) fn finish(self, completion: &Completion) {
        let ThreadLog { generation, formatter, spare } = &*self.local;
        generation.writer.push(formatter.borrow_mut().format(
            &generation.pattern,
            &self.values,
            completion,
        ));
        let mut spare = spare.borrow_mut();
        if spare.len() < MAX_SPARE_BUFFERS && self.values.is_reusable() {
            spare.push(self.values);
        }
    }
}
