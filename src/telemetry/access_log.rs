//! The access log: its settings, and how a change of them reaches the I/O threads.
//!
//! A thread keeps a [`ThreadLog`] for the format in force, so a request takes no shared reference
//! count and, once the thread has spare buffers, allocates nothing. A request under way keeps the
//! format that it began with.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use http::{request, response};
use jiff::tz::TimeZone;

use super::line::{Completion, ConnectionInfo, FieldValues, LineFormatter};
use super::output::{Destination, Output};
use super::pattern::{JsonValue, Pattern};
use super::writer::LogWriter;
use crate::api::{Peer, RequestId};
use crate::config::{self, Table};

/// How many [`FieldValues`] a thread keeps for reuse.
const MAX_SPARE_BUFFERS: usize = 1024;

/// The `[access_log]` section.
#[derive(Clone, Debug, PartialEq)]
pub struct AccessLogConfig {
    destination: Destination,
    pattern: Pattern,
}

impl AccessLogConfig {
    /// Reads the section.
    pub fn read(table: &mut Table) -> config::Result<Self> {
        let mut pattern: Pattern = table.get("format")?.unwrap_or_else(Pattern::common);
        for (name, JsonValue(value)) in table.pairs("fields")? {
            let added = pattern.add_member(&name, value);
            added.map_err(|(problem, fix)| table.error("fields", problem, fix))?;
        }
        Ok(Self { destination: Destination::read(table)?, pattern })
    }
}

/// An access log whose file is open, and that can be installed without failing.
pub struct PreparedAccessLog(Option<(Arc<Format>, Output)>);

struct Format {
    pattern: Pattern,
    zone: TimeZone,
    writer: Arc<LogWriter>,
}

/// One server's access log.
pub struct AccessLog {
    /// Whether `format` is set, which is cheaper to ask here.
    is_on: AtomicBool,
    format: ArcSwapOption<Format>,
    /// Kept across reloads, so that two writers never rotate one file.
    pub writer: Arc<LogWriter>,
}

impl Default for AccessLog {
    fn default() -> Self {
        let writer = Arc::new(LogWriter::new("access log", Duration::from_millis(200)));
        Self { is_on: AtomicBool::new(false), format: ArcSwapOption::empty(), writer }
    }
}

thread_local! {
    static THREAD_LOG: RefCell<Option<Rc<ThreadLog>>> = const { RefCell::new(None) };
}

impl AccessLog {
    /// Opens the file, and changes nothing yet. `None` turns the log off.
    pub fn prepare(&self, config: Option<&AccessLogConfig>) -> config::Result<PreparedAccessLog> {
        let Some(AccessLogConfig { destination, pattern }) = config else {
            return Ok(PreparedAccessLog(None));
        };
        let output = self.writer.open(destination, std::io::stdout())?;
        let writer = self.writer.clone();
        let format = Format { pattern: pattern.clone(), zone: TimeZone::system(), writer };
        Ok(PreparedAccessLog(Some((format.into(), output))))
    }

    /// Logs requests as prepared from now on.
    pub fn install(&self, prepared: PreparedAccessLog) {
        let (format, output) = prepared.0.unzip();
        self.writer.redirect(output);
        self.is_on.store(format.is_some(), Relaxed);
        self.format.store(format);
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Starts a request's line. Not inlined, so that a request costs little while the log is off.
    #[inline(never)]
    pub(super) fn begin(
        &self,
        id: &RequestId,
        head: Option<&request::Parts>,
        peer: &Peer,
        connection: &ConnectionInfo,
    ) -> Option<AccessLogEntry> {
        let local = ThreadLog::of(self.format.load().as_ref()?);
        let mut values = local.spare.borrow_mut().pop().unwrap_or_default();
        values.begin(&local.format.pattern, id, head, peer, connection);
        Some(AccessLogEntry { local, values })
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
    format: Arc<Format>,
    formatter: RefCell<LineFormatter>,
    #[expect(clippy::vec_box, reason = "the box moves into a record, which stays small")]
    spare: RefCell<Vec<Box<FieldValues>>>,
}

impl ThreadLog {
    /// The calling thread's, made anew if the format has changed.
    fn of(format: &Arc<Format>) -> Rc<Self> {
        THREAD_LOG.with_borrow_mut(|local| match local {
            Some(local) if Arc::ptr_eq(&local.format, format) => local.clone(),
            _ => {
                let formatter = LineFormatter::new(&format.pattern, format.zone.clone()).into();
                let new = Self { format: format.clone(), formatter, spare: RefCell::default() };
                local.insert(Rc::new(new)).clone()
            }
        })
    }
}

/// The line of a request under way.
pub(super) struct AccessLogEntry {
    local: Rc<ThreadLog>,
    values: Box<FieldValues>,
}

impl AccessLogEntry {
    pub(super) fn set_peer(&mut self, peer: &Peer) {
        self.values.set_peer(&self.local.format.pattern, peer);
    }

    pub(super) fn set_response(&mut self, head: &response::Parts, started: Instant) {
        self.values.set_response(&self.local.format.pattern, head, started);
    }

    #[inline(never)]
    pub(super) fn finish(self, completion: &Completion) {
        let ThreadLog { format, formatter, spare } = &*self.local;
        format.writer.push(formatter.borrow_mut().format(
            &format.pattern,
            &self.values,
            completion,
        ));
        let mut spare = spare.borrow_mut();
        if spare.len() < MAX_SPARE_BUFFERS && self.values.is_reusable() {
            spare.push(self.values);
        }
    }
}
