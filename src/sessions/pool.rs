//! A bounded pool of connections to Redis or Valkey, which fails at once while the server is down.
//!
//! The first failure marks the server as down and turns away everyone who is waiting. From then
//! on only [`Pool::probe`] tries it, so no request queues behind a dead server.

use std::io;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use redis::IntoConnectionInfo;
use redis::io::tcp::TcpSettings;
use redis::{Client, Connection, FromRedisValue, RedisError, RedisResult, ScriptInvocation};

use super::backend::unavailable;
use super::config::SecretUrl;
use crate::api::{Error, Result};

const MAX_CONNECTIONS: usize = 32;

pub struct Pool {
    client: Client,
    timeout: Duration,
    state: Mutex<PoolState>,
    changed: Condvar,
}

#[derive(Default)]
struct PoolState {
    idle: Vec<Connection>,
    in_use: usize,
    is_down: bool,
}

impl Pool {
    pub fn new(url: &SecretUrl, timeout: Duration) -> io::Result<Self> {
        let tcp = TcpSettings::default().set_nodelay(true);
        let info = url.0.as_str().into_connection_info().map_err(io::Error::other)?;
        let client = Client::open(info.set_tcp_settings(tcp)).map_err(io::Error::other)?;
        Ok(Self { client, timeout, state: Mutex::default(), changed: Condvar::new() })
    }

    /// Runs a script, which must be safe to run twice.
    pub fn run<T: FromRedisValue>(&self, script: &ScriptInvocation) -> Result<T> {
        let must_wait = |state: &mut PoolState| !state.is_down && state.in_use >= MAX_CONNECTIONS;
        let mut state = self.state.lock();
        let wait = self.changed.wait_while_for(&mut state, must_wait, self.timeout);
        if state.is_down || wait.timed_out() {
            return Err(down());
        }
        state.in_use += 1;
        let idle = state.idle.pop();
        drop(state);

        let result = self.attempt(idle, script);
        let mut state = self.state.lock();
        state.in_use -= 1;
        self.changed.notify_one();
        match result {
            Ok((value, connection)) => {
                state.idle.push(connection);
                Ok(value)
            }
            Err(error) => {
                drop(state);
                self.mark_down(&error);
                Err(down())
            }
        }
    }

    pub fn is_down(&self) -> bool {
        self.state.lock().is_down
    }

    /// Finds out whether the server is up, on a connection of its own.
    pub fn probe(&self, script: &ScriptInvocation) {
        if let Err(error) = self.attempt::<()>(None, script) {
            self.mark_down(&error);
        } else if std::mem::take(&mut self.state.lock().is_down) {
            let address = self.client.get_connection_info().addr();
            tracing::info!("the session store at {address} works again");
        }
    }

    fn attempt<T: FromRedisValue>(
        &self,
        idle: Option<Connection>,
        script: &ScriptInvocation,
    ) -> RedisResult<(T, Connection)> {
        if let Some(mut connection) = idle {
            match script.invoke(&mut connection) {
                // The server restarted, or closed a connection that was idle for long.
                Err(error) if error.is_io_error() && !error.is_timeout() => {}
                result => return Ok((result?, connection)),
            }
        }
        let mut connection = self.client.get_connection_with_timeout(self.timeout)?;
        connection.set_read_timeout(Some(self.timeout))?;
        connection.set_write_timeout(Some(self.timeout))?;
        Ok((script.invoke(&mut connection)?, connection))
    }

    #[cold]
    fn mark_down(&self, error: &RedisError) {
        let mut state = self.state.lock();
        state.idle.clear();
        let was_down = std::mem::replace(&mut state.is_down, true);
        drop(state);
        self.changed.notify_all();
        if was_down {
            return;
        }
        let info = self.client.get_connection_info();
        let cause = match info.redis_settings().password() {
            _ if error.is_timeout() => format!("no answer within {:?}", self.timeout),
            // A server may quote the command that it refuses.
            Some(password) if !password.is_empty() => error.to_string().replace(password, "***"),
            _ => error.to_string(),
        };
        tracing::error!(
            "the session store at {} failed: {cause}; requests that need a session get 503 until \
             it is back",
            info.addr()
        );
    }
}

fn down() -> Error {
    unavailable("the session store is not available")
}
