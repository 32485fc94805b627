//! A visitor's session in an async app. Whatever asks the store runs on a blocking thread.

use std::cell::RefCell;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::session_turns::{SessionTurns, Turn};
use crate::api::session::SessionState;
use crate::api::{self, Context, Cookie, Error, Result, SessionStore, SessionView};

/// The session of a request, held until the service returns its response: a `get` and then a `set`
/// lose no update, because the visitor's other requests wait their turn. If the service panics,
/// or is cancelled because the client left, the changes are not saved.
///
/// ```
/// async fn count(session: quaycat::service::Session) -> quaycat::Result<String> {
///     let visits = session.get::<u64>("visits").await.unwrap_or(0) + 1;
///     session.set("visits", visits).await?;
///     Ok(visits.to_string())
/// }
/// ```
#[derive(Clone)]
pub struct Session(Arc<Mutex<Holder>>);

struct Holder {
    context: Arc<Context>,
    /// `None` until it is opened.
    state: Option<RefCell<SessionState>>,
    is_closed: bool,
    turn: Turn,
}

impl Holder {
    fn store(&self) -> &dyn SessionStore {
        &*self.context.environment.sessions
    }

    fn session(&self) -> Result<api::Session<'_>> {
        let state = self.state.as_ref().filter(|_| !self.is_closed);
        Ok(api::Session { state: state.ok_or_else(Session::too_late)?, store: self.store() })
    }

    fn is_held(&self) -> bool {
        !self.is_closed && self.state.as_ref().is_some_and(|state| state.borrow().is_held())
    }

    fn close(&mut self, saves: bool) -> Result<()> {
        let _turn = std::mem::take(&mut self.turn);
        let was_closed = std::mem::replace(&mut self.is_closed, true);
        let Some(state) = self.state.as_ref().filter(|_| !was_closed) else { return Ok(()) };
        state.borrow_mut().has_panicked = !saves;
        state.borrow().close(self.store())
    }
}

impl Drop for Holder {
    /// It is still held only if the runtime stopped first, and the next version must not wait for it.
    fn drop(&mut self) {
        let _ = self.close(false);
    }
}

impl Session {
    /// The value under this key. `None` if there is none, or if it is not a `T`.
    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.0.lock().await.state.as_ref()?.borrow().values.get(key)
    }

    /// Stores a value, and starts a session if there was none. A 503 if the store is full.
    pub async fn set(&self, key: &str, value: impl Serialize) -> Result<()> {
        let (key, value) = (key.to_owned(), serde_json::to_value(value)?);
        let holder = self.0.clone().lock_owned().await;
        if holder.is_held() {
            return holder.session()?.set(&key, value);
        }
        spawn_blocking(move || holder.session()?.set(&key, value)).await?
    }

    /// Removes the value under this key.
    pub async fn remove(&self, key: &str) -> Result<()> {
        self.0.lock().await.session().map(|session| session.remove(key))
    }

    /// Moves the session to a new id. Call it at login, so that an id known before is worthless.
    pub async fn renew(&self) -> Result<()> {
        let holder = self.0.clone().lock_owned().await;
        spawn_blocking(move || holder.session()?.renew()).await?
    }

    /// Ends the session and removes its cookie. A later `set` starts another.
    pub async fn invalidate(&self) -> Result<()> {
        let holder = self.0.clone().lock_owned().await;
        spawn_blocking(move || holder.session()?.invalidate()).await?
    }

    pub(super) fn new(context: Arc<Context>) -> Self {
        Self(Arc::new(Mutex::new(Holder {
            context,
            state: None,
            is_closed: false,
            turn: Turn::new(),
        })))
    }

    pub(super) fn too_late() -> Error {
        Error::internal("the session was let go when the service returned its response")
    }

    /// Waits for the first of these sessions that exists, unless one is open.
    pub(super) async fn open(&self, ids: Vec<String>) -> Result<()> {
        let mut holder = self.0.clone().lock_owned().await;
        if holder.is_closed || holder.state.is_some() {
            return holder.session().map(drop);
        }
        if ids.is_empty() {
            holder.state = Some(RefCell::default());
            return Ok(());
        }
        let (turn, permit) = holder.context.state::<SessionTurns>()?.acquire(&ids).await?;
        let open = move || {
            let _permit = permit;
            holder.state = Some(SessionState::open(holder.store(), ids.into_iter())?.into());
            holder.turn = turn;
            Ok(())
        };
        spawn_blocking(open).await?
    }

    /// `None` unless it is open.
    pub(super) async fn values(&self) -> Option<SessionView> {
        Some(self.0.lock().await.session().ok()?.state.borrow().values.clone())
    }

    pub(super) async fn peek(context: Arc<Context>, ids: Vec<String>) -> Result<SessionView> {
        if ids.is_empty() {
            return Ok(SessionView::default());
        }
        let peek = move || SessionView::peek(&*context.environment.sessions, ids.into_iter());
        spawn_blocking(peek).await?
    }

    /// Lets go of it. Also gives the cookie that brings the client up to date, if it needs one.
    pub(super) async fn close(&self, saves: bool) -> (Result<()>, Option<Cookie>) {
        let mut holder = self.0.clone().lock_owned().await;
        let cookie = holder.state.as_ref().and_then(|state| state.borrow().cookie());
        if !holder.is_held() {
            return (holder.close(saves), cookie);
        }
        let closed = spawn_blocking(move || holder.close(saves)).await;
        (closed.unwrap_or_else(|error| Err(error.into())), cookie)
    }
}
