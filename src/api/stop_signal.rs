//! Tells an async app's tasks that it is stopping, and tells the stop when they have finished.

use tokio::sync::watch;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(super) enum Phase {
    #[default]
    Serving,
    Draining,
    Stopping,
}

/// The runtime's end.
#[derive(Clone, Default)]
pub(super) struct StopSource(watch::Sender<Phase>);

impl StopSource {
    pub fn subscribe(&self) -> StopSignal {
        StopSignal(self.0.subscribe())
    }

    pub fn advance(&self, phase: Phase) {
        self.0.send_if_modified(|now| *now < phase && std::mem::replace(now, phase) < phase);
    }

    /// Whether any [`StopSignal`] is still held.
    pub fn is_awaited(&self) -> bool {
        !self.0.is_closed()
    }
}

/// Tells a task that its version of the app is being replaced or stopped.
///
/// The stop waits until every signal has been dropped, for up to the app's `stop_timeout`. So a task
/// keeps its signal until it has finished.
///
/// ```
/// # async fn send_next_mail() {}
/// # fn start(context: &quaycat::Context) {
/// let signal = context.stop_signal();
/// tokio::spawn(async move {
///     while !signal.is_stopping() {
///         send_next_mail().await;
///     }
/// });
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct StopSignal(watch::Receiver<Phase>);

impl StopSignal {
    /// Resolves once the app is to finish its open requests. A stream with no end should end now.
    pub async fn draining(&self) {
        self.reached(Phase::Draining).await;
    }

    /// Resolves once the last request has ended. Background work should finish now.
    pub async fn stopping(&self) {
        self.reached(Phase::Stopping).await;
    }

    /// Whether [`stopping`](Self::stopping) has resolved.
    pub fn is_stopping(&self) -> bool {
        *self.0.borrow() == Phase::Stopping
    }

    async fn reached(&self, phase: Phase) {
        // An error means that the runtime has gone.
        let _ = self.0.clone().wait_for(|now| *now >= phase).await;
    }
}
