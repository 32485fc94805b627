//! The pool and the migrations.

use std::time::Duration;

use postgres::NoTls;
use quaycat::{Error, Result, StatusCode};
use r2d2::PooledConnection;
use r2d2_postgres::PostgresConnectionManager;

type Manager = PostgresConnectionManager<NoTls>;
pub type Pool = r2d2::Pool<Manager>;

/// Only ever add to this. The old version still serves while a new one migrates.
const MIGRATIONS: [&str; 2] = [
    include_str!("../../migrations/1_tables.sql"),
    include_str!("../../migrations/2_products.sql"),
];

pub fn open(url: &str) -> Result<Pool> {
    let pool = Pool::builder()
        .max_size(10)
        .connection_timeout(Duration::from_secs(5))
        // With either of these, r2d2's threads outlive the pool by up to 30 s, and delay a redeploy.
        .idle_timeout(None)
        .max_lifetime(None)
        .build(Manager::new(url.parse()?, NoTls))?;
    migrate(&pool)?;
    Ok(pool)
}

/// A 503 if the database is down, or every connection stays busy.
pub fn connection(pool: &Pool) -> Result<PooledConnection<Manager>> {
    pool.get()
        .map_err(|error| Error::from_status(StatusCode::SERVICE_UNAVAILABLE).with_cause(error))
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
