//! Holds a handler in the server's process for exactly as long as a test wants.
//!
//! The probe app's handlers connect to a gate and block until that connection is closed.

use std::net::{TcpListener, TcpStream};

use super::eventually;

/// Where handlers wait.
pub struct Gate(TcpListener);

/// A handler that is waiting. Dropping this lets it go on.
pub struct Held {
    connection: TcpStream,
}

impl Held {
    /// Waits until the handler's process has ended, or its future has been dropped.
    pub fn await_close(mut self) {
        self.connection.set_read_timeout(Some(super::PATIENCE)).unwrap();
        assert_eq!(std::io::Read::read(&mut self.connection, &mut [0]).unwrap(), 0);
    }
}

impl Default for Gate {
    fn default() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }
}

impl Gate {
    /// `path` with the query that sends its handler here.
    pub fn on(&self, path: &str) -> String {
        format!("{path}?gate={}", self.0.local_addr().unwrap().port())
    }

    /// A handler that has arrived, if one has.
    pub fn arrived(&self) -> Option<Held> {
        self.0.accept().ok().map(|(connection, _)| Held { connection })
    }

    /// Waits for a handler to arrive.
    #[track_caller]
    pub fn arrival(&self) -> Held {
        let mut held = None;
        eventually("a handler reaches the gate", || {
            held = self.arrived();
            held.is_some()
        });
        held.unwrap()
    }
}
