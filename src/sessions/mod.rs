//! Keeps sessions.
