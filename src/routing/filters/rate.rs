//! Limits how many requests each client may make.
//!
//! A client has a bucket of `requests` that refills evenly over `per`. The whole state of a bucket
//! is the time at which it will be full again.

use parking_lot::Mutex;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use http::header::RETRY_AFTER;

use super::scope::{Place, Scoped};
use crate::config::{Result, Table};
use crate::exchange::{Response, refuse};
use crate::routing::auth::{Client, Recent};

const TRACKED_CLIENTS: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    requests: NonZeroU32,
    per: Duration,
}

pub struct Limiter {
    rate: Rate,
    full_at: Mutex<Recent<Client, Instant>>,
}

impl Rate {
    pub fn read(table: &mut Table) -> Result<Self> {
        let requests = table.require("requests", "300")?;
        Ok(Self { requests, per: table.timeout("per", Duration::from_secs(60))? })
    }
}

/// A limiter for each rate: the previous one where nothing has changed, or else a new one.
pub fn limiters(
    rates: &[Scoped<Rate>],
    previous: &[Scoped<Arc<Limiter>>],
) -> Vec<Scoped<Arc<Limiter>>> {
    let mut spare = previous.to_vec();
    let limiters = rates.iter().map(|(scope, rate)| {
        match spare.iter().position(|(old, limiter)| old == scope && limiter.rate == *rate) {
            Some(index) => spare.remove(index),
            None => (scope.clone(), Arc::new(Limiter::new(*rate))),
        }
    });
    limiters.collect()
}

impl Limiter {
    fn new(rate: Rate) -> Self {
        Self { rate, full_at: Mutex::new(Recent::new(TRACKED_CLIENTS)) }
    }

    pub fn check(&self, place: &Place) -> Option<Response> {
        let wait = self.take(Client::new(place.address()), Instant::now()).err()?;
        let seconds = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
        let mut reply = refuse(StatusCode::TOO_MANY_REQUESTS, "slow down");
        reply.headers_mut().insert(RETRY_AFTER, seconds.into());
        Some(reply)
    }

    /// Takes one request from the client's bucket, or says how long it is until there is one.
    fn take(&self, client: Client, now: Instant) -> std::result::Result<(), Duration> {
        let Rate { requests, per } = self.rate;
        let mut buckets = self.full_at.lock();
        let full_at = buckets.entry(client, || now);
        let after = now.max(*full_at) + per / requests.get();
        if after > now + per {
            return Err(after - (now + per));
        }
        *full_at = after;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_refills_evenly_and_no_further_than_full() {
        let second = Duration::from_secs(1);
        let limiter = Limiter::new(Rate { requests: 3.try_into().unwrap(), per: 30 * second });
        let start = Instant::now();
        let take = |seconds: u32| limiter.take(Client::new(None), start + seconds * second);
        assert_eq!([0, 0, 0, 0].map(take), [Ok(()), Ok(()), Ok(()), Err(10 * second)]);
        assert_eq!([9, 10, 10].map(take), [Err(second), Ok(()), Err(10 * second)]);
        assert_eq!([900; 4].map(take), [Ok(()), Ok(()), Ok(()), Err(10 * second)]);
    }
}
