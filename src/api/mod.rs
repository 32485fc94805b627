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
mod handler;
mod head;
mod instance;
mod live;
mod meta;
mod multipart;
mod path;
pub(crate) mod pattern;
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
pub use callbacks::SocketSender;
pub use context::Context;
pub use cookie::SameSite;
pub use cookies::Cookie;
pub use fields::Fields;
pub use handler::Handler;
pub use http;
pub use http::{Method, StatusCode};
pub use instance::Next;
pub use live::{Close, Message};
pub use log;
pub use meta::{Peer, User};
pub use multipart::{Multipart, Part};
pub use path::{BadPath, CleanPath, EncodedSlash};
pub use reply::{ResponseExt, escape_html};
pub use request::Request;
pub use request_body::RequestBody;
pub use response::{Body, Error, Response, Result};
pub use session::{Session, SessionView};
pub use session_store::SessionStore;
pub use sse::{Event, EventSender, EventStream};
pub use websocket::WebSocket;

pub(crate) use internal::*;

/// What the container needs of this folder, and an app does not. It is no part of the API.
#[doc(hidden)]
pub mod internal {
    pub use super::app::start_app;
    pub use super::context::{Environment, IndexFiles, PublicFiles};
    pub use super::cookies::split_cookies;
    pub use super::handler::Instance;
    pub use super::head::split_list;
    pub use super::live::{LiveCallbacks, LiveConnection, LiveLimits, LiveSender};
    pub use super::meta::RequestMeta;
    pub use super::request::OwnedRequest;
    pub use super::response::{BodyWriter, Content, ErrorParts};
    pub use super::session_store::{RemoteStore, SessionOp};
    pub use super::testing::client::start_client;
}
