//! The pool and the migrations.

use std::time::Duration;

use quaycat::{Error, Result, StatusCode};
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgPool, Postgres};

/// Only ever add to this. The old version still serves while a new one migrates.
const MIGRATIONS: [&str; 2] = [
    include_str!("../../migrations/1_tables.sql"),
    include_str!("../../migrations/2_products.sql"),
];

pub async fn open(url: &str) -> Result<PgPool> {
    let options = PgPoolOptions::new().max_connections(10).acquire_timeout(Duration::from_secs(5));
    let pool = options.connect(url).await?;
    migrate(&pool).await?;
    Ok(pool)
}

/// A 503 if the database is down, or every connection stays busy.
pub async fn connection(pool: &PgPool) -> Result<PoolConnection<Postgres>> {
    let unavailable = |error| Error::from_status(StatusCode::SERVICE_UNAVAILABLE).with_cause(error);
    pool.acquire().await.map_err(unavailable)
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
