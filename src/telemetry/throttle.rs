//! Keeps a warning that peers can trigger from flooding the log.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Allows at most one call in each interval, across all threads.
#[derive(Debug)]
pub struct Throttle {
    interval: Duration,
    /// In microseconds since any throttle was first asked.
    next: AtomicU64,
}

impl Throttle {
    /// A throttle that allows the first call.
    pub const fn new(interval: Duration) -> Self {
        Self { interval, next: AtomicU64::new(0) }
    }

    /// Whether to go ahead now.
    pub fn allow(&self) -> bool {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        let micros = |time: Duration| u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        let now = micros(EPOCH.elapsed());
        let (next, later) = (self.next.load(Relaxed), now.saturating_add(micros(self.interval)));
        now >= next && self.next.compare_exchange(next, later, Relaxed, Relaxed).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn it_allows_one_caller_in_each_interval() {
        static HOURLY: Throttle = Throttle::new(Duration::from_secs(3600));
        let callers =
            [(); 4].map(|()| thread::spawn(|| (0..100).filter(|_| HOURLY.allow()).count()));
        assert_eq!(callers.map(|caller| caller.join().unwrap()).iter().sum::<usize>(), 1);

        let (brief, start) = (Throttle::new(Duration::from_millis(10)), Instant::now());
        assert!(brief.allow());
        while !brief.allow() {
            assert!(start.elapsed() < Duration::from_secs(30));
        }
        assert!(start.elapsed() >= Duration::from_millis(9));
    }
}
