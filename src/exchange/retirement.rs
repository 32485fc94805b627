//! Tells long-lived replies that their app is being replaced or stopped.

use tokio::sync::watch;

/// A one-way switch, shared by all that one version of an app has open.
#[derive(Clone, Default)]
pub struct Retirement(watch::Sender<bool>);

impl Retirement {
    /// Asks whatever would otherwise stay open to close properly.
    pub fn begin(&self) {
        self.0.send_replace(true);
    }

    /// Whether [`begin`](Self::begin) has been called. Waiters learn of it one by one.
    pub fn has_begun(&self) -> bool {
        *self.0.borrow()
    }

    /// Resolves once [`begin`](Self::begin) has been called.
    pub async fn begun(&self) {
        // The sender lives in `self`, so this cannot fail.
        let _ = self.0.subscribe().wait_for(|&begun| begun).await;
    }
}
