//! What an app is written against. Nothing here depends on tokio or hyper.

#[doc(hidden)]
pub mod abi;
pub(crate) mod aliases;
mod app;
mod body;
mod context;
mod cookies;
mod error;
pub(crate) mod fault;
mod fields;
mod forward;
mod handler;
mod head;
mod hosting;
mod live;
mod multipart;
mod path;
pub(crate) mod pattern;
mod payload;
mod peer;
pub mod reply;
mod request;
mod request_body;
mod router;
mod running;
mod session;
mod session_store;
pub mod testing;

pub use app::App;
pub use body::Body;
#[doc(hidden)]
pub use body::{BodyWriter, Content};
pub use bytes::Bytes;
pub use context::Context;
pub use cookies::{Cookie, SameSite};
pub use error::{Error, Result};
pub use fields::Fields;
pub use handler::{Handler, Response};
pub(crate) use head::HeadSource;
#[doc(hidden)]
pub use hosting::{Environment, IndexFiles, Instance, PublicFiles};
pub use http;
pub use http::{Method, StatusCode};
pub use live::{Close, Event, EventSender, EventStream, Message, SocketSender, WebSocket};
#[doc(hidden)]
pub use live::{LiveCallbacks, LiveConnection, LiveLimits, LiveSender};
pub use log;
pub use multipart::{Multipart, Part};
pub use path::{BadPath, CleanPath, EncodedSlash};
pub use peer::{Peer, User};
pub use reply::{ResponseExt, escape_html};
pub use request::Request;
pub use request_body::RequestBody;
pub use running::Next;
pub use session::{Session, SessionView};
pub use session_store::SessionStore;
