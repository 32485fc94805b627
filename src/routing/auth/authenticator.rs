//! Checks a name and password.
//!
//! A right password is hashed once and then known by its digest. A wrong one always costs a hash,
//! whether or not the name exists, so the time taken does not tell which names do.

use parking_lot::{Mutex, MutexGuard};
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use sha2::{Digest as _, Sha256};
use tokio::sync::oneshot;

use super::attempts::{Attempts, Claimant, Digest};
use super::hashers::Hashers;
use super::{Client, Credentials, Users, secret};
use crate::api::{Error, User};

type Verdict = Result<Arc<User>, Denial>;

/// Why credentials were not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// The name or the password is wrong.
    Wrong,
    /// This client has tried this name, or all names together, too often, and must wait this long.
    LockedOut(Duration),
    /// Too many passwords are waiting to be checked.
    Busy,
}

impl Denial {
    /// The status and reason to answer with.
    pub fn error(self) -> Error {
        let (status, reason) = match self {
            Self::Wrong => (StatusCode::UNAUTHORIZED, "a valid name and password are needed"),
            Self::LockedOut(_) => {
                (StatusCode::TOO_MANY_REQUESTS, "too many wrong passwords; try again later")
            }
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, "too many logins at once; try again"),
        };
        Error::new(status, reason)
    }

    /// Adds the headers that go with [`error`](Self::error): the Basic challenge, if one is given,
    /// or the time to wait.
    pub fn add_headers(self, headers: &mut HeaderMap, challenge: Option<&HeaderValue>) {
        match (self, challenge) {
            (Self::Wrong, Some(challenge)) => headers.insert(WWW_AUTHENTICATE, challenge.clone()),
            (Self::Wrong, None) => None,
            (Self::LockedOut(left), _) => headers.insert(RETRY_AFTER, (left.as_secs() + 1).into()),
            (Self::Busy, _) => headers.insert(RETRY_AFTER, 1.into()),
        };
    }
}

/// Checks credentials against a table of users. Clones share their state.
#[derive(Clone)]
pub struct Authenticator {
    users: Users,
    shared: Arc<Shared>,
}

/// What outlives a reload.
struct Shared {
    key: [u8; 32],
    hashers: Hashers,
    memory: Mutex<Memory>,
}

struct Memory {
    attempts: Attempts,
    /// For each name, the digest of its right password. Only a user of the conf file gets an entry.
    verified: HashMap<Digest, Digest>,
}

/// One try at logging in.
struct Attempt {
    credentials: Credentials,
    address: Option<IpAddr>,
    who: Claimant,
    /// Covers the stored hash too, so that a changed password is not remembered as right.
    password: Digest,
}

impl Authenticator {
    /// Checks against `users`. Lock-outs and verified passwords carry over from `previous`.
    pub fn new(users: &Users, previous: Option<&Self>) -> Self {
        let fresh = || {
            let memory = Mutex::new(Memory { attempts: Attempts::new(), verified: HashMap::new() });
            Arc::new(Shared { key: secret(), hashers: Hashers::default(), memory })
        };
        let shared = previous.map_or_else(fresh, |previous| previous.shared.clone());
        Self { users: users.clone(), shared }
    }

    /// The users that it knows.
    pub fn users(&self) -> &Users {
        &self.users
    }

    /// Checks the credentials of the client at `address`, without blocking.
    pub async fn check(&self, credentials: Credentials, address: Option<IpAddr>) -> Verdict {
        let attempt = self.attempt(credentials, address);
        if let Some(verdict) = self.recall(&attempt) {
            return verdict;
        }
        let (sender, verdict) = oneshot::channel();
        self.submit(attempt, move |verdict| drop(sender.send(verdict)));
        verdict.await.unwrap_or(Err(Denial::Busy))
    }

    fn attempt(&self, credentials: Credentials, address: Option<IpAddr>) -> Attempt {
        let account = self.users.get(&credentials.name);
        let keyed = || Sha256::new_with_prefix(self.shared.key);
        let name = keyed().chain_update(&credentials.name).finalize().into();
        let stored = account.map_or("", |account| account.password.as_str());
        let password = keyed().chain_update(stored).chain_update([0]);
        let password = password.chain_update(&credentials.password).finalize().into();
        let who = Claimant { name, name_exists: account.is_some(), client: Client::new(address) };
        Attempt { credentials, address, who, password }
    }

    /// Counts the attempt, and gives the verdict if it takes no hash.
    fn recall(&self, attempt: &Attempt) -> Option<Verdict> {
        let mut memory = self.memory();
        if let Err(left) = memory.attempts.begin(attempt.who, attempt.password, Instant::now()) {
            return Some(Err(Denial::LockedOut(left)));
        }
        let account = self.users.get(&attempt.credentials.name)?;
        // The digests are keyed, so the time that comparing them takes gives nothing away.
        (memory.verified.get(&attempt.who.name) == Some(&attempt.password)).then(|| {
            memory.attempts.succeed(attempt.who, attempt.password, Instant::now());
            Ok(account.user.clone())
        })
    }

    fn submit(&self, attempt: Attempt, answer: impl FnOnce(Verdict) + Send + 'static) {
        let this = self.clone();
        // An attempt that was ahead in the line may have settled this one.
        let settle = move || answer(this.recall(&attempt).unwrap_or_else(|| this.hash(&attempt)));
        self.shared.hashers.submit(settle);
    }

    fn hash(&self, attempt: &Attempt) -> Verdict {
        let Credentials { name, password } = &attempt.credentials;
        let account = self.users.get(name);
        let hashed = account.or_else(|| self.users.accounts().next());
        let matches = hashed.is_some_and(|hashed| hashed.password.verify(password));
        if let Some(account) = account.filter(|_| matches) {
            let mut memory = self.memory();
            memory.verified.insert(attempt.who.name, attempt.password);
            memory.attempts.succeed(attempt.who, attempt.password, Instant::now());
            return Ok(account.user.clone());
        }
        let locked = self.memory().attempts.fail(attempt.who, attempt.password, Instant::now());
        if locked {
            // A name that does not exist may be a password typed in the wrong box.
            let name = account.map_or("an unknown user", |account| &account.user.name);
            let client = attempt.address.map_or("a Unix socket".into(), |ip| ip.to_string());
            tracing::warn!("locked out {name} from {client} after too many wrong passwords");
        }
        Err(Denial::Wrong)
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.shared.memory.lock()
    }
}
