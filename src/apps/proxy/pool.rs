//! Idle connections, kept by the I/O thread that opened them.
//!
//! The newest is used first, so that those beyond the need grow old. While a thread has any, one
//! task of its own closes those that are too old, closed by the upstream, or whose app is gone.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::Upstreams;
use super::connection::Connection;

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// Servers close idle connections, some after two seconds. A request that cannot be sent again
/// takes only a connection too young to be closed under it.
const SURELY_OPEN: Duration = Duration::from_secs(1);

thread_local! {
    /// By the address of the app's [`Upstreams`] and the server's index. The sweeper runs exactly
    /// while this has entries, and only the sweeper removes them.
    static SHELVES: RefCell<BTreeMap<(usize, usize), Shelf>> = const { RefCell::new(BTreeMap::new()) };
}

struct Shelf {
    /// Also keeps the key's address from being used again.
    owner: Weak<Upstreams>,
    /// Oldest first, each with the time that it became idle.
    idle: Vec<(Box<Connection>, Instant)>,
}

fn key(upstreams: &Arc<Upstreams>, server: usize) -> (usize, usize) {
    (Arc::as_ptr(upstreams).addr(), server)
}

/// An idle connection to a server, if this thread has one.
pub(super) fn take(
    upstreams: &Arc<Upstreams>,
    server: usize,
    is_repeatable: bool,
) -> Option<Box<Connection>> {
    SHELVES.with_borrow_mut(|shelves| {
        let idle = &mut shelves.get_mut(&key(upstreams, server))?.idle;
        loop {
            let (connection, since) = idle.pop()?;
            match is_repeatable {
                true if connection.seems_quiet() => return Some(connection),
                false if since.elapsed() > SURELY_OPEN => return None,
                false if connection.is_quiet() => return Some(connection),
                _ => {}
            }
        }
    })
}

/// Keeps a connection for another request. Call it on the I/O thread that opened the connection.
pub(super) fn keep(upstreams: &Arc<Upstreams>, server: usize, mut connection: Box<Connection>) {
    connection.shrink();
    SHELVES.with_borrow_mut(|shelves| {
        if shelves.is_empty() {
            tokio::spawn(sweep());
        }
        let new_shelf = || Shelf { owner: Arc::downgrade(upstreams), idle: Vec::new() };
        let shelf = shelves.entry(key(upstreams, server)).or_insert_with(new_shelf);
        if shelf.idle.len() < upstreams.limits.idle_connections {
            shelf.idle.push((connection, Instant::now()));
        }
    });
}

async fn sweep() {
    while SHELVES.with_borrow(|shelves| !shelves.is_empty()) {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let now = Instant::now();
        let keeps_any = |shelf: &mut Shelf| {
            let Some(owner) = shelf.owner.upgrade() else { return false };
            shelf.idle.retain(|(connection, since)| {
                now - *since < owner.limits.idle_timeout && connection.seems_quiet()
            });
            !shelf.idle.is_empty()
        };
        SHELVES.with_borrow_mut(|shelves| shelves.retain(|_, shelf| keeps_any(shelf)));
    }
}
