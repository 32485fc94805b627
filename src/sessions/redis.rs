//! Sessions on Redis or Valkey, shared by several servers.
//!
//! Each operation is one call of `redis.lua`, which describes the keys. A request holds a session
//! under a token that is its alone, with a short lease that one thread keeps renewing. When a
//! server dies, its leases run out and others take over. A write counts only if its token is still
//! the holder's, so a server that was merely slow cannot overwrite what came after it.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{FromRedisValue, Script, ScriptInvocation, ToRedisArgs};

use super::id::Id;
use super::pool::Pool;
use super::settings::{SecretUrl, Settings};
use super::store::{Backend, Shelf, busy, lost};
use crate::api::Result;
use crate::sys::Periodic;

/// How often leases are renewed, and a server that is down is tried. The lease is in the script.
const PERIOD: Duration = Duration::from_millis(250);
/// The pauses between asking for a session that another server holds.
const FIRST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Redis {
    server: Arc<Server>,
    worker: Mutex<Option<Periodic>>,
}

struct Server {
    pool: Pool,
    script: Script,
    key_prefix: String,
    held: Mutex<HashMap<Id, Hold>>,
}

struct Hold {
    index: Arc<str>,
    token: Id,
    timeout: Duration,
}

struct RedisShelf {
    server: Arc<Server>,
    /// The key of the app's index, which also starts the keys of its sessions.
    index: Arc<str>,
}

impl Redis {
    pub(super) fn open(url: &SecretUrl, settings: &Settings) -> io::Result<Self> {
        let server = Arc::new(Server {
            pool: Pool::new(url, settings.store_timeout)?,
            script: Script::new(include_str!("redis.lua")),
            key_prefix: settings.key_prefix.clone(),
            held: Mutex::default(),
        });
        let (tended, mut is_first) = (server.clone(), true);
        let worker = Periodic::start("sessions", PERIOD, move || {
            // The first probe puts a wrong address or password in the log without any request.
            if std::mem::take(&mut is_first) || tended.pool.is_down() {
                let key = format!("{}:probe", tended.key_prefix);
                tended.pool.probe(tended.script.key(key).arg("probe"));
            }
            tended.renew_leases();
        })?;
        Ok(Self { server, worker: Some(worker).into() })
    }
}

impl Backend for Redis {
    fn shelf(&self, app: &str) -> Arc<dyn Shelf> {
        let index = format!("{}:1:{{{app}}}", self.server.key_prefix).into();
        Arc::new(RedisShelf { server: self.server.clone(), index })
    }

    fn close(&self) -> io::Result<()> {
        self.worker.lock().take().into_iter().for_each(Periodic::stop);
        Ok(())
    }
}

impl Server {
    fn renew_leases(&self) {
        let mut call = self.script.arg("extend");
        let held = self.held.lock();
        if held.is_empty() {
            return;
        }
        for (id, hold) in held.iter() {
            call.key(&*hold.index).arg(session(*id, hold.token, hold.timeout));
        }
        drop(held);
        // The pool has logged any failure, and a lease outlasts several of them.
        let _ = self.pool.run::<()>(&call);
    }
}

/// The arguments that every operation on one session starts with.
fn session(id: Id, token: Id, timeout: Duration) -> impl ToRedisArgs {
    (id.to_string(), token.to_string(), timeout.as_millis() as u64)
}

impl RedisShelf {
    fn run<T: FromRedisValue>(&self, operation: &str, arguments: impl ToRedisArgs) -> Result<T> {
        let mut call: ScriptInvocation = self.server.script.key(&*self.index);
        self.server.pool.run(call.arg(operation).arg(arguments))
    }

    fn hold(&self, id: Id, token: Id, timeout: Duration) {
        self.server.held.lock().insert(id, Hold { index: self.index.clone(), token, timeout });
    }

    /// Stops renewing the lease, so that it runs out even if the store never hears from us again.
    fn let_go(&self, id: Id) -> Result<Hold> {
        self.server.held.lock().remove(&id).ok_or_else(lost)
    }

    /// Goes through the sessions a batch at a time, so as not to stall the store. Gives the idle
    /// time of each that `action` applied to.
    fn survey(&self, action: &str, least_idle: Duration) -> Result<Vec<Duration>> {
        // A scan may show a session twice.
        let mut found = HashMap::new();
        let mut cursor = 0;
        loop {
            let batch: HashMap<String, u64>;
            (cursor, batch) =
                self.run("survey", (cursor, action, least_idle.as_millis() as u64))?;
            found.extend(batch);
            if cursor == 0_u64 {
                return Ok(found.into_values().map(Duration::from_millis).collect());
            }
        }
    }
}

impl Shelf for RedisShelf {
    fn open(&self, id: Id, timeout: Duration, deadline: Instant) -> Result<Option<Vec<u8>>> {
        let (token, mut pause) = (Id::random()?, FIRST_PAUSE);
        loop {
            let (is_busy, data): (bool, Option<Vec<u8>>) =
                self.run("open", session(id, token, timeout))?;
            if !is_busy {
                return Ok(data.inspect(|_| self.hold(id, token, timeout)));
            }
            if Instant::now() >= deadline {
                return Err(busy());
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    fn peek(&self, id: Id, timeout: Duration) -> Result<Option<Vec<u8>>> {
        self.run("peek", (id.to_string(), timeout.as_millis() as u64))
    }

    fn create(&self, id: Id, timeout: Duration, max: usize) -> Result<bool> {
        let token = Id::random()?;
        let is_made = self.run("create", (session(id, token, timeout), max))?;
        if is_made {
            self.hold(id, token, timeout);
        }
        Ok(is_made)
    }

    fn rename(&self, old: Id, new: Id, timeout: Duration) -> Result<()> {
        let token = self.server.held.lock().get(&old).ok_or_else(lost)?.token;
        if !self.run("rename", (session(old, token, timeout), new.to_string()))? {
            return Err(lost());
        }
        self.hold(new, token, timeout);
        self.let_go(old).map(drop)
    }

    fn close(&self, id: Id, changed: Option<&[u8]>, timeout: Duration) -> Result<()> {
        let token = self.let_go(id)?.token;
        match self.run("close", (session(id, token, timeout), changed)) {
            // With nothing to save, nothing is lost: the lease runs out by itself.
            _ if changed.is_none() => Ok(()),
            Ok(true) => Ok(()),
            Ok(false) => Err(lost()),
            Err(error) => Err(error),
        }
    }

    fn destroy(&self, id: Id) -> Result<()> {
        self.let_go(id)?;
        self.run("destroy", id.to_string())
    }

    fn count(&self) -> Result<usize> {
        self.run("count", None::<&str>)
    }

    fn idle_times(&self) -> Result<Vec<Duration>> {
        self.survey("list", Duration::ZERO)
    }

    fn expire_idle(&self, idle: Duration) -> Result<usize> {
        Ok(self.survey("expire", idle)?.len())
    }

    fn clear(&self) -> Result<()> {
        self.survey("clear", Duration::ZERO).map(drop)
    }
}
