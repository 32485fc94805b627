//! Tells when the last request of an app's version has ended, and asks long-lived ones to end.

use std::sync::Arc;

use tokio::sync::watch;

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Phase {
    #[default]
    Serving,
    Draining,
    Expired,
}

/// The deployer's end. It has ended once every [`InFlight`] guard is gone.
#[derive(Default)]
pub struct Drain(watch::Sender<Phase>);

impl Drain {
    pub fn guard(&self) -> InFlight {
        InFlight(Arc::new(self.0.subscribe()))
    }

    /// Asks whatever would otherwise stay open to close properly.
    pub fn begin(&self) {
        self.0.send_replace(Phase::Draining);
    }

    /// Says that the time is up, and that what is still open is to be cut.
    pub fn expire(&self) {
        self.0.send_replace(Phase::Expired);
    }

    /// Resolves once no guard is left.
    pub async fn ended(&self) {
        self.0.closed().await;
    }
}

/// Keeps a version from being stopped. A service holds one, and so does all that outlives a call
/// to it: a task on an executor, a streamed body, a WebSocket. Declare it after any field that
/// holds the app, so that it is dropped last.
#[derive(Clone)]
pub struct InFlight(Arc<watch::Receiver<Phase>>);

impl InFlight {
    /// Whether the version has been replaced or is being stopped.
    pub fn is_draining(&self) -> bool {
        *self.0.borrow() >= Phase::Draining
    }

    /// Whether `deploy.drain_timeout` has passed since then.
    pub fn is_expired(&self) -> bool {
        *self.0.borrow() >= Phase::Expired
    }

    /// Resolves once [`is_draining`](Self::is_draining).
    pub fn draining(&self) -> impl Future<Output = ()> + use<> {
        self.clone().reached(Phase::Draining)
    }

    /// Resolves once [`is_expired`](Self::is_expired).
    pub fn expired(&self) -> impl Future<Output = ()> + use<> {
        self.clone().reached(Phase::Expired)
    }

    async fn reached(self, phase: Phase) {
        // An error means that the drain was dropped, which ends the version as well.
        let _ = (*self.0).clone().wait_for(|now| *now >= phase).await;
    }
}
