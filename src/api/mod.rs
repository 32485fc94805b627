//! What an app is written against. Nothing here depends on tokio or hyper.

#[doc(hidden)]
pub mod abi;
pub(crate) mod aliases;
mod app;
mod callbacks;
mod context;
mod cookies;
pub(crate) mod fault;
mod fields;
mod forward;
mod handler;
mod head;
mod instance;
mod live;
mod meta;
mod multipart;
mod path;
pub(crate) mod pattern;
mod payload;
pub mod reply;
mod request;
mod request_body;
mod response;
mod router;
mod session;
mod session_store;
mod sse;
pub mod testing;
mod websocket;

pub use app::App;
pub use bytes::Bytes;
pub use context::Context;
#[doc(hidden)]
pub use context::{Environment, IndexFiles, PublicFiles};
pub use cookies::{Cookie, SameSite};
pub use fields::Fields;
pub use handler::Handler;
#[doc(hidden)]
pub use handler::Instance;
pub(crate) use head::HeadSource;
pub use http;
pub use http::{Method, StatusCode};
pub use instance::Next;
pub use live::{Close, Message};
#[doc(hidden)]
pub use live::{LiveCallbacks, LiveConnection, LiveLimits, LiveSender};
pub use log;
pub use meta::{Peer, User};
pub use multipart::{Multipart, Part};
pub use path::{BadPath, CleanPath, EncodedSlash};
pub use reply::{ResponseExt, escape_html};
pub use request::Request;
pub use request_body::RequestBody;
pub use response::{Body, Error, Response, Result};
#[doc(hidden)]
pub use response::{BodyWriter, Content};
pub use session::{Session, SessionView};
pub use session_store::SessionStore;
pub use sse::{Event, EventSender, EventStream};
pub use websocket::{SocketSender, WebSocket};
