//! Counts wrong passwords, and locks out whoever sends too many.
//!
//! Counts are kept for a name and a client together, so a stranger cannot lock a user out. A
//! password counts from the moment it arrives, not from when it has been hashed: guesses sent side
//! by side, or while other passwords are being hashed, get no more tries than guesses sent in turn.
//! A second, larger count for each client bounds one that tries many names. It spares the names
//! that have logged in from that client, so a guesser cannot lock out those who share its address.

use std::time::{Duration, Instant};

use crate::routing::clients::{ClientKey, LruMap};

const TRIES: usize = 5;
/// For all names together, in one `LOCK_OUT`. Many people may share an address.
const CLIENT_TRIES: usize = 100;
/// How long a count lasts after its last try, and so how long a lock-out does.
const LOCK_OUT: Duration = Duration::from_secs(300);
const TRACKED: usize = 10_000;

/// A keyed SHA-256, which stands for text that must not be kept.
pub type Digest = [u8; 32];

/// Who is trying.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LoginKey {
    pub name: Digest,
    pub name_exists: bool,
    pub client: ClientKey,
}

#[derive(Default)]
pub struct Attempts {
    existing: LruMap<LoginKey, NameTries, TRACKED>,
    /// Kept apart, so that a flood of invented names cannot push out a real lock-out.
    invented: LruMap<LoginKey, NameTries, TRACKED>,
    clients: LruMap<ClientKey, ClientTries, TRACKED>,
    has_logged_in: LruMap<LoginKey, bool, TRACKED>,
}

/// A client's tries that have not proved right.
struct ClientTries {
    count: usize,
    since: Instant,
}

struct NameTries {
    wrong: usize,
    /// The different passwords that have no result yet.
    open: Vec<Digest>,
    last: Instant,
}

impl Attempts {
    /// Counts a try, or says how long the lock-out has left.
    pub fn begin(&mut self, who: LoginKey, password: Digest, now: Instant) -> Result<(), Duration> {
        let ClientTries { count, since } = *self.spent(who.client, now);
        let is_spared = who.name_exists && *self.has_logged_in.entry(who, || false);
        let tries = self.tries(who, now);
        if !tries.open.contains(&password) {
            if count >= CLIENT_TRIES && !is_spared {
                return Err(since + LOCK_OUT - now);
            }
            if tries.wrong + tries.open.len() >= TRIES {
                return Err(tries.last + LOCK_OUT - now);
            }
            tries.open.push(password);
            tries.last = now;
            self.spent(who.client, now).count += 1;
        }
        Ok(())
    }

    /// Records a wrong password, and says whether it was the last one allowed.
    pub fn fail(&mut self, who: LoginKey, password: Digest, now: Instant) -> bool {
        let tries = self.tries(who, now);
        let Some(index) = tries.open.iter().position(|open| *open == password) else {
            return false;
        };
        tries.open.swap_remove(index);
        tries.wrong += 1;
        tries.wrong == TRIES
    }

    /// Clears the name's count. The client gets back only this one try, or a user could go on
    /// guessing at other names by logging in between guesses.
    pub fn succeed(&mut self, who: LoginKey, password: Digest, now: Instant) {
        if self.tries(who, now).open.contains(&password) {
            let spent = self.spent(who.client, now);
            spent.count = spent.count.saturating_sub(1);
        }
        self.existing.remove(&who);
        *self.has_logged_in.entry(who, || true) = true;
    }

    fn spent(&mut self, client: ClientKey, now: Instant) -> &mut ClientTries {
        let fresh = || ClientTries { count: 0, since: now };
        let spent = self.clients.entry(client, fresh);
        if spent.count == 0 || now >= spent.since + LOCK_OUT {
            *spent = fresh();
        }
        spent
    }

    fn tries(&mut self, who: LoginKey, now: Instant) -> &mut NameTries {
        let table = if who.name_exists { &mut self.existing } else { &mut self.invented };
        let fresh = || NameTries { wrong: 0, open: Vec::new(), last: now };
        let tries = table.entry(who, fresh);
        if now >= tries.last + LOCK_OUT {
            *tries = fresh();
        }
        tries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ann() -> LoginKey {
        LoginKey { name: [0; 32], name_exists: true, client: ClientKey::new(None) }
    }

    #[test]
    fn a_lock_out_outlasts_invented_names_and_ends_on_time() {
        let (mut attempts, start) = (Attempts::default(), Instant::now());
        for round in 1..=TRIES {
            assert_eq!(attempts.begin(ann(), [1; 32], start), Ok(()));
            assert_eq!(attempts.fail(ann(), [1; 32], start), round == TRIES);
        }
        for number in 0..3 * TRACKED as u32 {
            let client = ClientKey::new(Some(number.to_be_bytes().into()));
            let invented = LoginKey { name_exists: false, client, ..ann() };
            assert_eq!(attempts.begin(invented, [1; 32], start), Ok(()));
        }
        let second = Duration::from_secs(1);
        assert_eq!(attempts.begin(ann(), [2; 32], start + LOCK_OUT - second), Err(second));
        assert_eq!(attempts.begin(ann(), [2; 32], start + LOCK_OUT), Ok(()));
    }

    #[test]
    fn passwords_without_a_result_count_once_each() {
        let (mut attempts, now) = (Attempts::default(), Instant::now());
        for guess in (0..5).cycle().take(100) {
            assert_eq!(attempts.begin(ann(), [guess; 32], now), Ok(()));
        }
        assert_eq!(attempts.begin(ann(), [5; 32], now), Err(LOCK_OUT));
    }
}
