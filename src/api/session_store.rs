//! Where one app's sessions are kept.

use super::Result;

/// Keeps one app's sessions as opaque bytes, outside the app, so that they outlive it.
///
/// One request at a time holds a session, from `open`, `create` or `renew` until `close` or
/// `destroy`: that is why concurrent requests lose no update. Any method may block. A store that
/// is full, unreachable or kept waiting too long fails with a 503.
pub trait SessionStore: Send + Sync {
    /// Waits for the session, holds it and gives its data. `None` if it is unknown or has expired.
    fn open(&self, id: &str) -> Result<Option<Vec<u8>>>;

    /// Gives the data as last saved, without waiting or holding. It counts as use.
    fn peek(&self, id: &str) -> Result<Option<Vec<u8>>>;

    /// Makes an empty session, holds it and gives its unguessable id.
    fn create(&self) -> Result<String>;

    /// Moves a held session to a new id, and forgets the old one.
    fn renew(&self, id: &str) -> Result<String>;

    /// Saves `changed`, if given, and lets go of a held session, even when saving fails.
    fn close(&self, id: &str, changed: Option<&[u8]>) -> Result<()>;

    /// Ends a held session.
    fn destroy(&self, id: &str) -> Result<()>;
}
