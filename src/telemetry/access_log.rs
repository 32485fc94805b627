//! The access log: its settings, and how a change of them reaches the I/O threads.
//!
//! Each installed format has a number that is never used again. A thread keeps a [`Scribe`] for the
//! last number that it saw, so a request costs one shared load here and, once the scribe has spare
//! drafts, no allocation. A request under way keeps the format that it began with.

use parking_lot::Mutex;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::{request, response};
use jiff::tz::TimeZone;

use super::destination::Destination;
use super::line::{ConnectionInfo, Draft, Outcome, Printer};
use super::output::{Output, Stream};
use super::pattern::Pattern;
use super::sink::Sink;
use crate::api::Peer;
use crate::config::{self, Table};

/// How long the writer lets lines gather.
const LINGER: Duration = Duration::from_millis(200);
/// How many drafts a thread keeps for reuse.
const SPARE_DRAFTS: usize = 1024;
/// The edition of a log that is off.
const OFF: u64 = 0;

/// The `[access_log]` section.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AccessLogConfig {
    destination: Destination,
    pattern: Pattern,
}

impl AccessLogConfig {
    /// Reads the section.
    pub fn read(table: &mut Table) -> config::Result<Self> {
        let pattern = table.get("format")?.unwrap_or_default();
        Ok(Self { destination: Destination::read(table)?, pattern })
    }
}

/// An access log whose file is open, and that can be installed without failing.
pub struct PreparedAccessLog(Option<(Edition, Output)>);

#[derive(Clone)]
struct Edition {
    number: u64,
    pattern: Pattern,
    zone: TimeZone,
    sink: Arc<Sink>,
}

#[derive(Default)]
pub(super) struct AccessLog {
    /// The number of `edition`, to be read without its lock.
    number: AtomicU64,
    edition: Mutex<Option<Edition>>,
    /// Started when first needed, then kept, so that two writers never rotate one file.
    sink: Mutex<Option<Arc<Sink>>>,
}

thread_local! {
    static SCRIBE: RefCell<Option<Rc<Scribe>>> = const { RefCell::new(None) };
}

impl AccessLog {
    pub(super) fn prepare(
        &self,
        settings: Option<&AccessLogConfig>,
    ) -> config::Result<PreparedAccessLog> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(OFF + 1);
        let Some(AccessLogConfig { destination, pattern }) = settings else {
            return Ok(PreparedAccessLog(None));
        };
        let output = destination.open(Stream::Output)?;
        let mut slot = self.sink.lock();
        let sink = match &*slot {
            Some(sink) => sink,
            None => {
                let started = Sink::start("access log", LINGER);
                slot.insert(Arc::new(started.map_err(|error| destination.no_writer(&error))?))
            }
        };
        let edition = Edition {
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            pattern: pattern.clone(),
            zone: TimeZone::system(),
            sink: sink.clone(),
        };
        Ok(PreparedAccessLog(Some((edition, output))))
    }

    pub(super) fn install(&self, prepared: PreparedAccessLog) {
        let (edition, output) = prepared.0.unzip();
        let mut current = self.edition.lock();
        if let Some(sink) = self.sink() {
            sink.redirect(output);
        }
        self.number.store(edition.as_ref().map_or(OFF, |edition| edition.number), Relaxed);
        *current = edition;
    }

    pub(super) fn sink(&self) -> Option<Arc<Sink>> {
        self.sink.lock().clone()
    }

    /// Starts a request's line, unless the log is off.
    #[inline]
    pub(super) fn begin(
        &self,
        head: Option<&request::Parts>,
        peer: &Peer,
        connection: &ConnectionInfo,
    ) -> Option<Entry> {
        let scribe = match self.number.load(Relaxed) {
            OFF => return None,
            number => self.scribe(number)?,
        };
        let mut draft = scribe.spare.borrow_mut().pop().unwrap_or_default();
        draft.begin(&scribe.edition.pattern, head, peer, connection);
        Some(Entry { scribe, draft })
    }

    fn scribe(&self, number: u64) -> Option<Rc<Scribe>> {
        SCRIBE.with_borrow_mut(|scribe| {
            if scribe.as_ref().is_none_or(|scribe| scribe.edition.number != number) {
                *scribe = self.edition.lock().clone().map(|edition| {
                    let printer = Printer::new(&edition.pattern, edition.zone.clone()).into();
                    Rc::new(Scribe { edition, printer, spare: RefCell::default() })
                });
            }
            scribe.clone()
        })
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        // Threads may keep their scribes, and so the sink, for longer than the file is wanted.
        self.install(PreparedAccessLog(None));
    }
}

/// What one thread needs to write lines in one format.
struct Scribe {
    edition: Edition,
    printer: RefCell<Printer>,
    #[expect(clippy::vec_box, reason = "a draft moves between here and records, which stay small")]
    spare: RefCell<Vec<Box<Draft>>>,
}

/// The line of a request under way.
pub(super) struct Entry {
    scribe: Rc<Scribe>,
    draft: Box<Draft>,
}

impl Entry {
    pub(super) fn identify(&mut self, peer: &Peer) {
        self.draft.identify(&self.scribe.edition.pattern, peer);
    }

    pub(super) fn replied(&mut self, head: &response::Parts, began: Instant) {
        self.draft.replied(&self.scribe.edition.pattern, head, began);
    }

    pub(super) fn finish(self, outcome: &Outcome) {
        let Scribe { edition, printer, spare } = &*self.scribe;
        edition.sink.push(printer.borrow_mut().print(&edition.pattern, &self.draft, outcome));
        let mut spare = spare.borrow_mut();
        if spare.len() < SPARE_DRAFTS && self.draft.is_worth_keeping() {
            spare.push(self.draft);
        }
    }
}
