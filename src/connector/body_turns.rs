//! Has the HTTP/1 request bodies of an I/O thread take turns, in each of which a body is read as far
//! as it has arrived, up to a buffer's worth.
//!
//! hyper alone reads one piece each time that its task runs. In a burst, thousands of bodies would
//! be half read at once, and fill `buffer_memory` before any client could be seen to have stalled.
//!
//! Upgraded connections take the same turns. Each would otherwise read all that it could at once.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::Semaphore;
use tokio::task::yield_now;

use super::connection::{Connection, Stage};
use super::memory::HTTP1_BUFFER;

/// How many turns may be in the runtime's queue, where they hold up every other request.
const MAX_QUEUED: usize = 8;
/// What an upgraded connection may read without a turn.
const SMALL_INPUT: u64 = 32 << 10;

thread_local! {
    static QUEUED: Arc<Semaphore> = Arc::new(Semaphore::new(MAX_QUEUED));
}

/// One connection's wait for its next turn, if it has more of a body to read.
#[derive(Default)]
pub(super) struct BodyTurn(Option<Pin<Box<dyn Future<Output = ()>>>>);

impl BodyTurn {
    /// Polls the connection's `stage`, unless it is waiting for its turn.
    #[inline]
    pub fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        connection: &Connection,
        mut stage: Pin<&mut impl Future<Output = T>>,
    ) -> Poll<T> {
        let socket = &connection.socket;
        let mut end = socket.received();
        if let Some(wait) = &mut self.0 {
            ready!(wait.as_mut().poll(cx));
            self.0 = None;
            end += HTTP1_BUFFER as u64;
            socket.stream().retry_read();
        }
        if connection.stage.get() == Stage::Tunnel {
            socket.limit_input(end + SMALL_INPUT);
            let polled = stage.poll(cx);
            socket.limit_input(u64::MAX);
            if polled.is_pending() && socket.received() >= end + SMALL_INPUT {
                return self.queue(cx);
            }
            return polled;
        }
        loop {
            let (before, polled) = (socket.received(), stage.as_mut().poll(cx));
            let has_more = polled.is_pending()
                && socket.received() > before
                && connection.is_http1()
                && connection.awaited_since().is_some()
                && socket.has_unread_input();
            if !has_more {
                return polled;
            }
            if socket.received() >= end {
                return self.queue(cx);
            }
            connection.update_memory();
            socket.stream().retry_read();
        }
    }

    fn queue<T>(&mut self, cx: &mut Context<'_>) -> Poll<T> {
        self.0 = Some(Box::pin(wait()));
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

async fn wait() {
    let _permit = QUEUED.with(Arc::clone).acquire_owned().await;
    yield_now().await;
}
