//! Carries a request from its I/O thread to an async app's runtime, and the response back.
//!
//! ```text
//! service --> queue --> host --> the app's task --> responder --> call --> service
//! ```
//!
//! Requests wait here, where they can be counted, timed and refused whatever the app's runtime is
//! doing. As with a blocking app, a small body and a whole response each cross in one trip.

mod app;
mod call;
mod host;
mod monitor;
mod queue;
mod request;
mod request_body;
mod responder;
mod service;

pub use app::RunningAsyncApp;
pub use monitor::ASYNC_KIND;
pub use request_body::allow_idle_stream;
