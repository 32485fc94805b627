//! Drives each stage of a connection: sends what the socket holds, and enforces every timeout.
//!
//! There is one timer. It is moved only when a deadline comes closer; one that recedes is found
//! when the timer fires. So a busy connection reads the clock once a request and touches no timer.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep_until};

use super::connection::{Connection, Stage};

/// How long finished replies wait for the next pipelined one.
const PIPELINE_HOLD: Duration = Duration::from_millis(2);
/// How often a write that waits for its client is tried again, unless the timeout is very short.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The idle time allowed while draining or crowded: enough for a request already on its way.
const SHORT_IDLE: Duration = Duration::from_secs(1);
/// The time allowed, while draining, for the rest of a head or for the answer to a GOAWAY.
const GRACE: Duration = Duration::from_secs(2);

/// Why a stage was stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expiry {
    Idle,
    /// A request's head took too long.
    Head,
    /// The client stopped reading, the socket failed, or the drain ran out of time.
    Cut,
}

/// What the timer is set for.
enum Alarm {
    /// Held replies have waited long enough for the next.
    Release,
    /// A slow client may have made a little room.
    Retry,
    Expire(Expiry),
}

/// Runs `stage` to its end, unless a timeout comes first.
pub(super) async fn watch<T>(
    connection: &Connection,
    stage: impl Future<Output = T>,
) -> Result<T, Expiry> {
    let mut stage = pin!(stage);
    watch_polling(connection, |cx| stage.as_mut().poll(cx)).await
}

/// As [`watch`], for a stage that is needed again afterwards.
pub(super) async fn watch_polling<T>(
    connection: &Connection,
    mut poll_stage: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Result<T, Expiry> {
    let port = connection.port();
    let mut clocks = Clocks::new(connection);
    let mut timer = pin!(sleep_until(clocks.last_progress));
    let mut armed_for = None;
    let mut change = pin!(port.changed());
    let mut generation = None;
    poll_fn(|cx| {
        if generation != Some(port.generation()) {
            change.set(port.changed());
            generation = Some(port.generation());
            connection.rules.replace(port.config());
            if change.as_mut().poll(cx).is_ready() {
                generation = None;
                cx.waker().wake_by_ref();
            }
        }
        if let Poll::Ready(output) = poll_stage(cx) {
            return Poll::Ready(Ok(output));
        }
        loop {
            let holding_until = clocks.holding_until();
            if holding_until.is_none()
                && let Poll::Ready(Err(_)) = connection.socket.poll_release(cx)
            {
                return Poll::Ready(Err(Expiry::Cut));
            }
            let next = match holding_until {
                Some(until) => Some((until, Alarm::Release)),
                None => clocks.next_alarm(),
            };
            let Some((deadline, alarm)) = next else { return Poll::Pending };
            if armed_for.is_some_and(|armed| armed <= deadline) && !timer.is_elapsed() {
                return Poll::Pending;
            }
            armed_for = Some(deadline);
            timer.as_mut().reset(deadline);
            // Out of budget, a poll would not register our waker, and we do not poll again.
            match (pin!(unconstrained(timer.as_mut())).poll(cx), alarm) {
                (Poll::Pending, _) => return Poll::Pending,
                (Poll::Ready(()), Alarm::Expire(expiry)) => return Poll::Ready(Err(expiry)),
                (Poll::Ready(()), Alarm::Release) => connection.is_pipelining.set(false),
                (Poll::Ready(()), Alarm::Retry) => {
                    clocks.last_retry = Instant::now();
                    connection.socket.retry_write();
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
    })
    .await
}

/// When things last happened on a connection.
struct Clocks<'a> {
    connection: &'a Connection,
    last_progress: Instant,
    last_retry: Instant,
    /// When the first byte of a request came, and how many had begun before it.
    head_since: Option<(u32, Instant)>,
    holding_since: Option<Instant>,
}

impl<'a> Clocks<'a> {
    fn new(connection: &'a Connection) -> Self {
        let now = Instant::now();
        Self {
            connection,
            last_progress: now,
            last_retry: now,
            head_since: None,
            holding_since: None,
        }
    }

    fn holding_until(&mut self) -> Option<Instant> {
        let Connection { socket, is_pipelining, .. } = self.connection;
        if is_pipelining.get() && socket.is_holding() && !socket.is_stalled() {
            return Some(*self.holding_since.get_or_insert_with(Instant::now) + PIPELINE_HOLD);
        }
        self.holding_since = None;
        None
    }

    fn next_alarm(&mut self) -> Option<(Instant, Alarm)> {
        let (deadline, expiry) = self.deadline()?;
        let retry = self.connection.socket.is_stalled().then(|| {
            let patience = self.connection.rules.borrow().settings.write_timeout;
            self.last_progress.max(self.last_retry) + RETRY_INTERVAL.min(patience / 4)
        });
        Some(match retry {
            Some(retry) if retry < deadline => (retry, Alarm::Retry),
            _ => (deadline, Alarm::Expire(expiry)),
        })
    }

    fn deadline(&mut self) -> Option<(Instant, Expiry)> {
        if self.connection.socket.take_progress() {
            self.last_progress = Instant::now();
        }
        let drain = self.connection.port().drain();
        let cut = drain.map(|drain| (drain.deadline.into(), Expiry::Cut));
        let own = self.stage_deadline(drain.map(|drain| drain.since.into()));
        own.into_iter().chain(cut).min_by_key(|(deadline, _)| *deadline)
    }

    fn stage_deadline(&mut self, draining_since: Option<Instant>) -> Option<(Instant, Expiry)> {
        let connection = self.connection;
        let settings = &connection.rules.borrow().settings;
        let (stage, active) = (connection.stage.get(), connection.active.get());
        if connection.socket.is_stalled() {
            return Some((self.last_progress + settings.write_timeout, Expiry::Cut));
        }
        if matches!(stage, Stage::Http2 | Stage::GoingAway) {
            // A stream can meet a shut window without waking us, so an open one is looked in on.
            let still_since =
                connection.flows.stillest().or_else(|| (active > 0).then(Instant::now));
            if let Some(since) = still_since {
                return Some((since + settings.write_timeout, Expiry::Cut));
            }
        }
        if active > 0 || matches!(stage, Stage::Tunnel | Stage::Closing) {
            return None;
        }
        if stage == Stage::GoingAway {
            return Some((self.last_progress + GRACE, Expiry::Idle));
        }
        // What arrives while a body is being discarded is not the start of a head.
        let mut discarding = connection.discarding.borrow_mut();
        if discarding.is_some() {
            connection.socket.forget_input();
            discarding.take_if(|upload| upload.is_finished());
        }
        let begun = connection.begun.get();
        if stage != Stage::Http2 && connection.socket.has_input() {
            let since = self.head_since.filter(|(before, _)| *before == begun);
            let (_, since) = *self.head_since.insert(since.unwrap_or((begun, Instant::now())));
            let usual = since + settings.head_timeout;
            let hurried = draining_since.map(|draining| since.max(draining) + GRACE);
            return Some((hurried.map_or(usual, |hurried| hurried.min(usual)), Expiry::Head));
        }
        let mut idle = if begun == 0 { settings.head_timeout } else { settings.keep_alive_timeout };
        if draining_since.is_some() || connection.port().is_crowded() {
            idle = idle.min(SHORT_IDLE);
        }
        Some((self.last_progress + idle, Expiry::Idle))
    }
}
