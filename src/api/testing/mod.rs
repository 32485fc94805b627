//! Tests an app without a socket.
//!
//! ```
//! use quaycat::{App, reply, testing::Client};
//!
//! let app = App::new().post("/greet", |request| {
//!     Ok(reply::text(format!("Hello, {}", request.form()?.require("name")?)))
//! });
//! let client = Client::new(app)?;
//! assert_eq!(client.post_form("/greet", &[("name", "you")]).text(), "Hello, you");
//! assert_eq!(client.get("/greet").status(), 405);
//! # Ok::<(), quaycat::Error>(())
//! ```

pub(super) mod client;
mod live;

pub use client::{Client, ClientBuilder, MemorySessions, TestResponse};
pub use live::{TestEvents, TestSocket};
