//! Passes requests to other HTTP servers.
