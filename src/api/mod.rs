//! What an app is written against. Nothing here depends on tokio or hyper.

mod body;
mod error;
mod handler;
mod path;
mod peer;
mod request;
mod request_body;
mod session_store;

pub use body::Body;
#[doc(hidden)]
pub use body::{Content, Producer};
pub use error::{Error, Result};
pub use handler::{Handler, Response};
pub use http;
pub use path::{BadPath, CleanPath, EncodedSlash};
pub use peer::{Peer, User};
pub use request::Request;
pub use request_body::RequestBody;
pub use session_store::SessionStore;
