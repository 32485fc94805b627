//! The background job, which ships the orders that have been placed.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use quaycat::{Error, Result, log};

use crate::database::Pool;

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Job {
    /// Dropping it ends the job.
    running: Sender<()>,
    thread: JoinHandle<()>,
}

impl Job {
    pub fn start(pool: Pool) -> Result<Self> {
        let (running, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name("shipping".into()).spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if let Err(error) = ship_batch(&pool) {
                    log::warn!("cannot ship orders: {error}");
                }
            }
            log::info!("shipping has stopped");
        })?;
        Ok(Self { running, thread })
    }

    /// Waits for the thread, so a batch that has begun is finished.
    pub fn stop(self) -> Result<()> {
        drop(self.running);
        self.thread.join().map_err(|_| Error::internal("the shipping job panicked"))
    }
}

fn ship_batch(pool: &Pool) -> Result<()> {
    let mut connection = pool.get()?;
    let mut transaction = connection.transaction()?;
    // During a redeploy two versions run this job, and each skips the other's orders.
    let claim = "SELECT id FROM orders WHERE status = 'placed'
                 ORDER BY id LIMIT 1000 FOR UPDATE SKIP LOCKED";
    let ids: Vec<i64> = transaction.query(claim, &[])?.iter().map(|row| row.get(0)).collect();
    if !ids.is_empty() {
        let record = "INSERT INTO shipments (order_id) SELECT unnest($1::bigint[])";
        transaction.execute(record, &[&ids])?;
        transaction.execute("UPDATE orders SET status = 'shipped' WHERE id = ANY($1)", &[&ids])?;
    }
    Ok(transaction.commit()?)
}
