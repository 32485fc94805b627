//! The background job, which ships the orders that have been placed.

use std::time::Duration;

use quaycat::{StopSignal, log};
use sqlx::PgPool;

const INTERVAL: Duration = Duration::from_secs(1);

/// The stop waits until `signal` is dropped, so a batch that has begun is finished.
pub async fn run(pool: PgPool, signal: StopSignal) {
    while tokio::time::timeout(INTERVAL, signal.stopping()).await.is_err() {
        if let Err(error) = ship_batch(&pool).await {
            log::warn!("cannot ship orders: {error}");
        }
    }
    pool.close().await;
    log::info!("shipping has stopped");
}

async fn ship_batch(pool: &PgPool) -> sqlx::Result<()> {
    let mut transaction = pool.begin().await?;
    // During a redeploy two versions run this job, and each skips the other's orders.
    let claim = "SELECT id FROM orders WHERE status = 'placed'
                 ORDER BY id LIMIT 1000 FOR UPDATE SKIP LOCKED";
    let ids: Vec<i64> = sqlx::query_scalar(claim).fetch_all(&mut *transaction).await?;
    if !ids.is_empty() {
        sqlx::query("INSERT INTO shipments (order_id) SELECT unnest($1::bigint[])")
            .bind(&ids)
            .execute(&mut *transaction)
            .await?;
        sqlx::query("UPDATE orders SET status = 'shipped' WHERE id = ANY($1)")
            .bind(&ids)
            .execute(&mut *transaction)
            .await?;
    }
    transaction.commit().await
}
