//! Timers for waits on a peer.
//!
//! After the process has been paused, every timer is due before any socket has been read. So a
//! timeout takes effect only after a grace, which is as long as its timer was late.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

/// Enough to read what has already arrived.
const MIN_GRACE: Duration = Duration::from_millis(10);
/// Enough for a peer to send again what a paused machine dropped.
const MAX_GRACE: Duration = Duration::from_secs(30);

/// Gives up on `future` after `limit`, with a grace.
pub async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut timer, mut deadline) = (pin!(future), LazyTimer::default(), None);
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => {
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + limit);
            timer.poll_timeout(cx, deadline).map(|()| None)
        }
    })
    .await
}

/// A timer that is reset only when its deadline comes closer. A later deadline is picked up when
/// it fires, so a busy connection resets it once per timeout and not once per request.
#[derive(Default)]
pub struct LazyTimer {
    sleep: Option<(Pin<Box<Sleep>>, Waker)>,
    /// A deadline that has passed, and the end of its grace.
    grace: Option<(Instant, Instant)>,
}

impl LazyTimer {
    /// Ready once `deadline` and its grace have passed.
    pub fn poll_timeout(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if let Some((passed, end)) = self.grace
            && passed == deadline
        {
            return self.poll_until(cx, end);
        }
        // A deadline that is brought forward into the past is no sign of a pause.
        let was_set = self.sleep.as_ref().is_some_and(|(sleep, _)| sleep.deadline() <= deadline);
        ready!(self.poll_until(cx, deadline));
        let now = Instant::now();
        let lateness = if was_set { now - deadline } else { Duration::ZERO };
        let end = now + lateness.clamp(MIN_GRACE, MAX_GRACE);
        self.grace = Some((deadline, end));
        self.poll_until(cx, end)
    }

    /// Ready once `deadline` has passed.
    pub fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let new = || (Box::pin(sleep_until(deadline)), Waker::noop().clone());
        let (sleep, waker) = self.sleep.get_or_insert_with(new);
        if sleep.deadline() > deadline {
            sleep.as_mut().reset(deadline);
        } else if !sleep.is_elapsed() && waker.will_wake(cx.waker()) {
            return Poll::Pending;
        }
        waker.clone_from(cx.waker());
        loop {
            // With the task's budget spent, a plain poll would not register the waker.
            ready!(pin!(unconstrained(sleep.as_mut())).poll(cx));
            if sleep.deadline() == deadline {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
    }
}
