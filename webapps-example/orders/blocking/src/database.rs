//! The pool, the readiness check and the migrations.

use std::num::NonZeroU32;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use postgres::{Client, Config, NoTls};
use quaycat::{Context, Error, Result, StatusCode, Timer};
use r2d2::PooledConnection;
use r2d2_postgres::PostgresConnectionManager;

use crate::metrics::PoolMetrics;

type Manager = PostgresConnectionManager<NoTls>;
pub type Pool = r2d2::Pool<Manager>;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Only ever add to this. The old version still serves while a new one migrates.
const MIGRATIONS: [&str; 2] = [
    include_str!("../../migrations/1_tables.sql"),
    include_str!("../../migrations/2_products.sql"),
];

#[derive(Clone)]
pub struct Database {
    pub pool: Pool,
    metrics: PoolMetrics,
}

impl Database {
    pub fn open(context: &Context) -> Result<Self> {
        let url = context.param("database_url");
        let url = url.ok_or(Error::internal("set the parameter `database_url`"))?;
        let size = context.param_as("pool_size")?.map_or(10, NonZeroU32::get);
        let config: Config = url.parse()?;
        let pool = Pool::builder()
            .max_size(size)
            .connection_timeout(TIMEOUT)
            // With either of these, r2d2's threads outlive the pool by up to 30 s, and delay a redeploy.
            .idle_timeout(None)
            .max_lifetime(None)
            .build(Manager::new(config.clone(), NoTls))?;
        migrate(&pool)?;
        add_readiness_check(context, config)?;
        let watched = pool.clone();
        let in_use = move || {
            let state = watched.state();
            state.connections - state.idle_connections
        };
        Ok(Self { pool, metrics: PoolMetrics::publish(context, size, in_use)? })
    }

    /// A 503 if the database is down, or every connection stays busy.
    pub fn connection(&self) -> Result<TimedConnection> {
        let _waiting = (self.metrics.waiting.track(), self.metrics.wait_seconds.timer());
        let connection = self.pool.get().map_err(|error| {
            Error::from_status(StatusCode::SERVICE_UNAVAILABLE).with_cause(error)
        })?;
        self.metrics.acquired.increment();
        Ok(TimedConnection { connection, _timer: self.metrics.use_seconds.timer() })
    }
}

/// A connection from the pool, timed until it goes back.
pub struct TimedConnection {
    connection: PooledConnection<Manager>,
    _timer: Timer,
}

impl Deref for TimedConnection {
    type Target = Client;

    fn deref(&self) -> &Self::Target {
        &self.connection
    }
}

impl DerefMut for TimedConnection {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.connection
    }
}

/// The check has a connection of its own, so that a busy pool does not make the app unready.
fn add_readiness_check(context: &Context, mut config: Config) -> Result<()> {
    config.connect_timeout(TIMEOUT);
    let mut kept = None;
    context.readiness_check("database", move || {
        let mut client = kept.take().map_or_else(|| config.connect(NoTls), Ok)?;
        client.is_valid(TIMEOUT)?;
        kept = Some(client);
        Ok(())
    })
}

fn migrate(pool: &Pool) -> Result<()> {
    let mut connection = pool.get()?;
    let mut transaction = connection.transaction()?;
    // Versions that start at once take turns. Any number will do, if they all use it.
    transaction.batch_execute(
        "SELECT pg_advisory_xact_lock(1);
         CREATE TABLE IF NOT EXISTS migrations (version integer PRIMARY KEY)",
    )?;
    for (version, migration) in (1_i32..).zip(MIGRATIONS) {
        let record = "INSERT INTO migrations VALUES ($1) ON CONFLICT DO NOTHING";
        if transaction.execute(record, &[&version])? == 1 {
            transaction.batch_execute(migration)?;
        }
    }
    Ok(transaction.commit()?)
}
