//! The apps compiled into the server.
