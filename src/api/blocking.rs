//! Hands an async app's blocking work to its configured executor.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::abi::{AsyncHost, ForeignHost, ForeignWork};
use super::{Error, RequestId, Result, StopSignal, fault};

pub(super) struct BlockingExecutor {
    pub host: Arc<ForeignHost>,
    pub runtime: Handle,
}

impl BlockingExecutor {
    /// The work holds `signal`, so that a stop waits for it. It can spawn and `block_on`, as under
    /// `spawn_blocking`.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
        signal: StopSignal,
    ) -> Result<T> {
        let ((sender, result), runtime) = (oneshot::channel(), self.runtime.clone());
        let request = RequestId::current().unwrap_or_default();
        // A tuple drops in order.
        let held = (work, signal);
        self.host.execute(ForeignWork::new(move |admission| {
            let _entered = (runtime.enter(), request.enter());
            let (work, _signal) = { held };
            if !sender.is_closed() {
                let _ = sender.send(admission.and_then(|()| fault::catch(|| Ok(work()))));
            }
        }));
        result.await.unwrap_or_else(|_| Err(Error::internal("the executor dropped the work")))
    }
}
