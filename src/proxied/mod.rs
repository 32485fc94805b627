//! Finds the real client behind a proxy.
