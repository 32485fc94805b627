//! The store that an app sees, over a shelf of any kind.
//!
//! A shelf is asked to open a session only by the request whose turn it is on this server.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;

use super::holds::Holds;
use super::id::Id;
use super::settings::Limits;
use crate::api::{Error, Result, SessionStore};
use crate::telemetry::Throttle;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// One kind of store, for all apps.
pub(super) trait Backend: Send + Sync {
    fn shelf(&self, app: &str) -> Arc<dyn Shelf>;

    /// Does nothing the second time.
    fn close(&self) -> io::Result<()>;
}

/// Where one app's sessions lie. Each use keeps a session for another `timeout`.
pub(super) trait Shelf: Send + Sync {
    /// Holds the session, waiting until `deadline` for any other server that does.
    fn open(&self, id: Id, timeout: Duration, deadline: Instant) -> Result<Option<Vec<u8>>>;

    fn peek(&self, id: Id, timeout: Duration) -> Result<Option<Vec<u8>>>;

    /// Makes and holds an empty session. False if there are already `max`.
    fn create(&self, id: Id, timeout: Duration, max: usize) -> Result<bool>;

    fn rename(&self, old: Id, new: Id, timeout: Duration) -> Result<()>;

    fn close(&self, id: Id, changed: Option<&[u8]>, timeout: Duration) -> Result<()>;

    fn destroy(&self, id: Id) -> Result<()>;

    fn count(&self) -> Result<usize>;

    fn idle_times(&self) -> Result<Vec<Duration>>;

    fn expire_idle(&self, idle: Duration) -> Result<usize>;

    fn clear(&self) -> Result<()>;
}

/// What all versions of one app share.
pub(super) struct App {
    pub(super) shelf: Arc<dyn Shelf>,
    name: String,
    holds: Holds,
    full_warning: Throttle,
}

impl App {
    pub(super) fn new(name: &str, shelf: Arc<dyn Shelf>) -> Self {
        Self {
            shelf,
            name: name.into(),
            holds: Holds::new(),
            full_warning: Throttle::new(WARNING_INTERVAL),
        }
    }
}

pub(super) struct Store {
    app: Arc<App>,
    limits: Limits,
}

impl Store {
    pub(super) fn new(app: Arc<App>, limits: Limits) -> Self {
        Self { app, limits }
    }

    /// Holds a new id, if `place` puts a session under it.
    fn hold_new(&self, place: impl FnOnce(Id) -> Result<()>) -> Result<String> {
        let id = Id::random()?;
        place(id)?;
        // Nobody knows the id yet, so there is no wait.
        self.app.holds.acquire(id, Instant::now());
        Ok(id.to_string())
    }

    #[cold]
    fn full(&self) -> Error {
        if self.app.full_warning.allow() {
            let (app, max) = (&self.app.name, self.limits.max);
            tracing::warn!("app {app:?} has {max} sessions and refuses more; see `sessions.max`");
        }
        unavailable("there are too many sessions to start another")
    }
}

impl SessionStore for Store {
    fn open(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let Some(id) = Id::parse(id) else { return Ok(None) };
        let deadline = Instant::now() + self.limits.wait;
        if !self.app.holds.acquire(id, deadline) {
            return Err(busy());
        }
        let opened = self.app.shelf.open(id, self.limits.timeout, deadline);
        if !matches!(opened, Ok(Some(_))) {
            self.app.holds.release(id);
        }
        opened
    }

    fn peek(&self, id: &str) -> Result<Option<Vec<u8>>> {
        Id::parse(id).map_or(Ok(None), |id| self.app.shelf.peek(id, self.limits.timeout))
    }

    fn create(&self) -> Result<String> {
        let Limits { timeout, max, .. } = self.limits;
        self.hold_new(|id| {
            self.app.shelf.create(id, timeout, max)?.then_some(()).ok_or_else(|| self.full())
        })
    }

    fn renew(&self, id: &str) -> Result<String> {
        let old = Id::parse(id).ok_or_else(lost)?;
        let new = self.hold_new(|new| self.app.shelf.rename(old, new, self.limits.timeout))?;
        self.app.holds.release(old);
        Ok(new)
    }

    fn close(&self, id: &str, changed: Option<&[u8]>) -> Result<()> {
        let id = Id::parse(id).ok_or_else(lost)?;
        let (size, most) = (changed.map_or(0, <[u8]>::len) as u64, self.limits.max_size);
        let closed =
            self.app.shelf.close(id, changed.filter(|_| size <= most), self.limits.timeout);
        self.app.holds.release(id);
        if size > most {
            return Err(Error::internal(format!(
                "a change to a session was not saved: its {size} bytes are above \
                 `sessions.max_size`, which is {most}"
            )));
        }
        closed
    }

    fn destroy(&self, id: &str) -> Result<()> {
        let id = Id::parse(id).ok_or_else(lost)?;
        let destroyed = self.app.shelf.destroy(id);
        self.app.holds.release(id);
        destroyed
    }
}

pub(super) fn unavailable(reason: &str) -> Error {
    Error::new(StatusCode::SERVICE_UNAVAILABLE, reason)
}

pub(super) fn busy() -> Error {
    unavailable("the session is busy with another request")
}

/// The session ended, or passed to another server, while this request held it.
pub(super) fn lost() -> Error {
    unavailable("this request no longer holds its session, and its change was not saved")
}
