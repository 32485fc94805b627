//! A timer for a deadline that is usually pushed back before it is reached.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

/// Is reset only when its deadline comes closer. A later deadline is picked up when the timer
/// fires, so a busy connection resets it once per timeout and not once per request.
#[derive(Default)]
pub struct LazyTimer(Option<(Pin<Box<Sleep>>, Waker)>);

impl LazyTimer {
    /// Ready once `deadline` has passed.
    pub fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let new = || (Box::pin(sleep_until(deadline)), Waker::noop().clone());
        let (sleep, waker) = self.0.get_or_insert_with(new);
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
