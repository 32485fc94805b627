//! Has the HTTP/1 request bodies of an I/O thread take turns, in each of which a body is read as far
//! as it has arrived, up to a buffer's worth.
//!
//! hyper alone reads one piece each time that its task runs. In a burst, thousands of bodies would
//! be half read at once, and fill `buffer_memory` before any client could be seen to have stalled.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::Semaphore;
use tokio::task::yield_now;

use super::connection::Connection;
use super::memory::HTTP1_BUFFER;

/// How many turns may be in the runtime's queue, where they hold up every other request.
const MAX_QUEUED: usize = 8;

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
                self.0 = Some(Box::pin(wait()));
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            connection.update_memory();
            socket.stream().retry_read();
        }
    }
}

async fn wait() {
    let _permit = QUEUED.with(Arc::clone).acquire_owned().await;
    yield_now().await;
}
