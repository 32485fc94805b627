//! Compresses replies.
