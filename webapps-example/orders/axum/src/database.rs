//! The pool, the readiness check and the migrations.

use std::num::NonZeroU32;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use quaycat::{Context, Error, Result, StatusCode, Timer};
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, PgConnection, PgPool, Postgres};

use crate::metrics::PoolMetrics;

/// Only ever add to this. The old version still serves while a new one migrates.
const MIGRATIONS: [&str; 2] = [
    include_str!("../../migrations/1_tables.sql"),
    include_str!("../../migrations/2_products.sql"),
];

#[derive(Clone)]
pub struct Database {
    pub pool: PgPool,
    metrics: PoolMetrics,
}

impl Database {
    pub async fn open(context: &Context) -> Result<Self> {
        let url = context.param("database_url");
        let url = url.ok_or(Error::internal("set the parameter `database_url`"))?;
        let size = context.param_as("pool_size")?.map_or(10, NonZeroU32::get);
        let options = PgPoolOptions::new().acquire_timeout(Duration::from_secs(5));
        let pool = options.max_connections(size).connect(url).await?;
        migrate(&pool).await?;
        add_readiness_check(context, url.into())?;
        let watched = pool.clone();
        let in_use = move || watched.size().saturating_sub(watched.num_idle() as u32);
        Ok(Self { pool, metrics: PoolMetrics::publish(context, size, in_use)? })
    }

    /// A 503 if the database is down, or every connection stays busy.
    pub async fn connection(&self) -> Result<TimedConnection> {
        let _waiting = (self.metrics.waiting.track(), self.metrics.wait_seconds.timer());
        let connection = self.pool.acquire().await.map_err(|error| {
            Error::from_status(StatusCode::SERVICE_UNAVAILABLE).with_cause(error)
        })?;
        self.metrics.acquired.increment();
        Ok(TimedConnection { connection, _timer: self.metrics.use_seconds.timer() })
    }
}

/// A connection from the pool, timed until it goes back.
pub struct TimedConnection {
    connection: PoolConnection<Postgres>,
    _timer: Timer,
}

impl Deref for TimedConnection {
    type Target = PgConnection;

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
fn add_readiness_check(context: &Context, url: String) -> Result<()> {
    let mut kept = None;
    context.async_readiness_check("database", async move || {
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => PgConnection::connect(&url).await?,
        };
        connection.ping().await?;
        kept = Some(connection);
        Ok(())
    })
}

async fn migrate(pool: &PgPool) -> sqlx::Result<()> {
    let mut transaction = pool.begin().await?;
    // Versions that start at once take turns. Any number will do, if they all use it.
    let prepare = "SELECT pg_advisory_xact_lock(1);
                   CREATE TABLE IF NOT EXISTS migrations (version integer PRIMARY KEY)";
    sqlx::raw_sql(prepare).execute(&mut *transaction).await?;
    for (version, migration) in (1_i32..).zip(MIGRATIONS) {
        let record = sqlx::query("INSERT INTO migrations VALUES ($1) ON CONFLICT DO NOTHING");
        if record.bind(version).execute(&mut *transaction).await?.rows_affected() == 1 {
            sqlx::raw_sql(migration).execute(&mut *transaction).await?;
        }
    }
    transaction.commit().await
}
