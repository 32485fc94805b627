//! Password hashes and logins.
