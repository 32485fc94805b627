//! Chooses how the server's threads are scheduled: for throughput, or to get past busy threads.
//!
//! Threads that never preempt each other hand work over in batches, which is what makes a request
//! cheap. But when computing threads hold every core, each wake-up waits out another's time slice.
//! Workers notice when light tasks suffer that, and all threads then ask to be run promptly instead.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::sys::{self, Gauge, Scheduling};

/// About half of the shortest time slice that a computing thread gets.
const LATE: Duration = Duration::from_micros(700);
/// A wait during which the pool took in or finished this many tasks was the price of a busy pool.
const BUSY_TURNOVER: u64 = 16;
const LIGHT_TASK: Duration = Duration::from_micros(200);

static LATENESS: LazyLock<Lateness> = LazyLock::new(|| Lateness::new(Instant::now()));

/// A wait for a core that may have been spent behind a computing thread.
pub(crate) struct LateWakeUp {
    waited: Duration,
    cpu_before: Duration,
}

impl LateWakeUp {
    /// `turnover` is how many tasks came or went during the wait.
    pub(crate) fn is_one(waited: Duration, turnover: u64) -> bool {
        waited >= LATE && turnover < BUSY_TURNOVER
    }

    /// Call it on the thread that waited, before its task.
    pub(crate) fn begin(waited: Duration) -> Self {
        Self { waited, cpu_before: own_cpu_time() }
    }

    /// Counts the wait unless the task itself computed: hurrying those only makes more switches.
    pub(crate) fn end(self) {
        if own_cpu_time().saturating_sub(self.cpu_before) < LIGHT_TASK {
            LATENESS.add(Instant::now(), self.waited);
        }
    }
}

fn own_cpu_time() -> Duration {
    Gauge::for_this_thread().cpu_time().unwrap_or_default()
}

/// Whether wake-ups have lately been waiting behind threads that keep their cores.
pub(crate) fn are_cores_held(now: Instant) -> bool {
    LATENESS.is_high(now)
}

/// Has this thread, when it is next woken, preempt a computing one.
pub(crate) fn wake_promptly() {
    sys::schedule_this_thread(Scheduling::Prompt);
}

/// Keeps this thread from preempting the one that wakes it, and lets prompt ones preempt it.
pub(crate) fn run_in_batches() {
    sys::schedule_this_thread(Scheduling::Batch);
}

/// For a task that may itself hold its core: lets whatever wakes, in any process, go first.
pub(crate) fn give_way() {
    sys::schedule_this_thread(Scheduling::Yielding);
}

/// Picks an I/O thread's scheduling from how much of its time it has been at work.
pub(crate) struct Pacer {
    since: Instant,
    busy_until_then: Duration,
    is_busy: bool,
}

impl Pacer {
    const WINDOW: Duration = Duration::from_millis(20);

    pub(crate) fn new(now: Instant) -> Self {
        Self { since: now, busy_until_then: Duration::ZERO, is_busy: false }
    }

    /// Call it before the thread sleeps, with all the time for which it has ever been at work.
    pub(crate) fn before_sleep(&mut self, now: Instant, busy: Duration) {
        let elapsed = now - self.since;
        if elapsed >= Self::WINDOW {
            let is_busy = busy - self.busy_until_then > elapsed / 4;
            *self = Self { since: now, busy_until_then: busy, is_busy };
        }
        sys::schedule_this_thread(match (are_cores_held(now), self.is_busy) {
            (true, _) => Scheduling::Prompt,
            (false, true) => Scheduling::Batch,
            (false, false) => Scheduling::Usual,
        });
    }
}

/// A debt of time lost to late wake-ups, which is forgiven at a tenth of the clock's rate.
struct Lateness {
    epoch: Instant,
    /// When it will all be forgiven, in microseconds from `epoch`.
    forgiven_at: AtomicU64,
}

impl Lateness {
    const WEIGHT: u32 = 10;
    /// One wait counts for no more than this, so a paused machine is not taken for a busy one.
    const LONGEST_WAIT: Duration = Duration::from_millis(4);
    const HIGH: Duration = Duration::from_millis(100);
    /// Prompt threads are seldom late, so a debt that becomes high is raised to this at once.
    const MOST: Duration = Duration::from_secs(2);

    fn new(epoch: Instant) -> Self {
        Self { epoch, forgiven_at: AtomicU64::new(0) }
    }

    fn add(&self, now: Instant, waited: Duration) {
        let weighted = (waited.min(Self::LONGEST_WAIT) * Self::WEIGHT).as_micros() as u64;
        let [now, high, most] =
            [Duration::ZERO, Self::HIGH, Self::MOST].map(|ahead| self.micros(now + ahead));
        self.forgiven_at.update(Relaxed, Relaxed, |before| match before.max(now) + weighted {
            after if before <= high && after > high => most,
            after => after.min(most),
        });
    }

    fn is_high(&self, now: Instant) -> bool {
        self.forgiven_at.load(Relaxed) > self.micros(now + Self::HIGH)
    }

    fn micros(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.epoch).as_micros() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn lateness_is_high_only_while_it_takes_over_a_tenth_of_the_time() {
        let start = Instant::now();
        let lateness = Lateness::new(start);
        lateness.add(start, Duration::from_secs(60));
        assert!(!lateness.is_high(start), "one long pause");
        for step in 1..=100 {
            lateness.add(start + 20 * MS * step, MS);
            assert!(!lateness.is_high(start + 20 * MS * step), "a twentieth of the time");
        }
        let busy = start + 3000 * MS;
        (0..20).for_each(|step| lateness.add(busy + 2 * MS * step, MS));
        assert!(lateness.is_high(busy + 1500 * MS));
        assert!(!lateness.is_high(busy + 2000 * MS));
    }
}
