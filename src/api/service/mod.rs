//! Async apps: an axum `Router`, or any tower `Service`, on a tokio runtime of its own.
//!
//! See [`export_service!`](crate::export_service). Besides axum's own extractors, a handler can take
//! a [`Session`], a [`SessionView`](crate::SessionView), the [`Peer`](crate::Peer) and the logged-in
//! [`User`](crate::User). An [`Error`](crate::Error) is a response. A service that is not axum's
//! finds the same in each request's [`RequestContext`].

mod extract;
mod http_service;
mod request;
mod request_context;
mod response;
mod routes;
pub(super) mod runtime;
mod session;
mod session_turns;
mod task;
mod upgrade;
mod workers;

/// The body of the requests that a service gets.
pub use axum::body::Body;
pub use http_service::HttpService;
pub use request_context::RequestContext;
pub use session::Session;
#[cfg(feature = "server")]
pub(crate) use workers::{BlockedWorker, RuntimeSample, describe};
