//! A request as a handler sees it.
//!
//! Reading the body, cookies, sessions and forwarding each add their methods in their own file.

use std::any::Any;
use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use http::request::Parts;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Method, Uri, Version};

use super::forward::Dispatch;
use super::head::{Head, HeadSource};
use super::instance::Running;
use super::session::SessionState;
use super::{CleanPath, Context, Error, Peer, RequestBody, Result};

/// A request: the `http` crate's head, the canonical path and a blocking body.
pub struct Request {
    pub(super) head: Head,
    pub(super) method: Method,
    /// Canonical, from the server's root.
    pub(super) path: Cow<'static, str>,
    /// How much of `path` names the app.
    pub(super) context_length: usize,
    pub(super) body: RequestBody,
    /// Set while an app handles the request.
    pub(super) app: Option<Arc<Running>>,
    /// The router's number for the route that matched.
    pub(super) route: Option<usize>,
    /// Where the servlet path ends, if the mapping leaves some path info.
    pub(super) servlet_length: Option<usize>,
    /// The forwards and includes under way, outermost first.
    pub(super) dispatches: Vec<Dispatch>,
    pub(super) session: RefCell<Option<Box<SessionState>>>,
    pub(super) reply_headers: RefCell<Vec<(HeaderName, HeaderValue)>>,
    extensions: Extensions,
}

impl Request {
    #[doc(hidden)]
    pub fn from_parts(
        head: Parts,
        path: CleanPath,
        context_length: usize,
        peer: Peer,
        body: RequestBody,
    ) -> Self {
        let method = head.method.clone();
        Self::new(Head::Owned(head, peer), method, path.into_string().into(), context_length, body)
    }

    /// A request whose head stays with the container. `path` is canonical.
    pub(crate) fn lent(
        source: &'static dyn HeadSource,
        method: Method,
        path: &'static str,
        context_length: usize,
        body: RequestBody,
    ) -> Self {
        Self::new(Head::Lent(source, Default::default()), method, path.into(), context_length, body)
    }

    fn new(
        head: Head,
        method: Method,
        path: Cow<'static, str>,
        context_length: usize,
        body: RequestBody,
    ) -> Self {
        Self {
            head,
            method,
            path,
            context_length,
            body,
            app: None,
            route: None,
            servlet_length: None,
            dispatches: Vec::new(),
            session: RefCell::default(),
            reply_headers: RefCell::default(),
            extensions: Extensions::new(),
        }
    }

    /// Gives the head back to the container, which needs it to serve a file.
    #[doc(hidden)]
    pub fn into_head(self) -> Parts {
        let mut head = self.head.into_parts();
        head.method = self.method;
        head
    }

    /// The method. Includes and error pages always see `GET`.
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The target as the client wrote it. Route on [`path`](Self::path) instead.
    pub fn uri(&self) -> &Uri {
        self.head.uri()
    }

    /// The version of HTTP.
    pub fn version(&self) -> Version {
        self.head.version()
    }

    /// The first header of this name, in any letter case, if its value is UTF-8.
    pub fn header(&self, name: impl AsRef<str>) -> Option<&str> {
        str::from_utf8(self.head.header(name.as_ref(), 0)?).ok()
    }

    /// All the headers. In a native app, [`header`](Self::header) is cheaper.
    pub fn headers(&self) -> &HeaderMap {
        self.head.headers()
    }

    /// Where the app is served, such as `/shop`. Empty for `ROOT`.
    pub fn context_path(&self) -> &str {
        &self.path[..self.context_length]
    }

    /// The decoded, canonical path within the app. After a forward, it is the forward's target.
    pub fn path(&self) -> &str {
        let forward = self.dispatches.iter().rfind(|dispatch| !dispatch.is_include);
        forward.map_or_else(|| self.original_path(), |forward| forward.path.as_str())
    }

    /// The path within the app that the client asked for, whatever has been forwarded since.
    pub fn original_path(&self) -> &str {
        &self.path[self.context_length..]
    }

    /// The context path and the [`original_path`](Self::original_path) together.
    pub fn full_path(&self) -> &str {
        &self.path
    }

    /// The part of the path that selected the handler: `/api` under the mapping `/api/*`.
    pub fn servlet_path(&self) -> &str {
        self.servlet_length.map_or_else(|| self.path(), |length| &self.path()[..length])
    }

    /// What follows the [`servlet_path`](Self::servlet_path), if anything does.
    pub fn path_info(&self) -> Option<&str> {
        Some(&self.path()[self.servlet_length?..]).filter(|rest| !rest.is_empty())
    }

    /// The decoded text that `{name}` matched in the route. A 500 if the route has no such name.
    pub fn param(&self, name: &str) -> Result<&str> {
        let value = self.route.zip(self.app.as_ref());
        value
            .and_then(|(route, app)| app.router.target(route).param(name, self.target_path()))
            .ok_or_else(|| Error::internal(format!("the route has no parameter {{{name}}}")))
    }

    /// As [`param`](Self::param), parsed. A 400 if it does not parse.
    pub fn param_as<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.param(name)?
            .parse()
            .map_err(|error| Error::bad_request(format!("`{name}` in the path: {error}")))
    }

    /// Who sent the request.
    pub fn peer(&self) -> &Peer {
        self.head.peer()
    }

    /// The body, to read from.
    pub fn body(&mut self) -> &mut RequestBody {
        &mut self.body
    }

    /// Moves the body out, for a streamed reply to read.
    pub fn take_body(&mut self) -> RequestBody {
        std::mem::take(&mut self.body)
    }

    /// The app's parameters, folders and state.
    pub fn context(&self) -> &Context {
        &self.running().context
    }

    /// The app's shared state of this type. A 500 if it has none.
    pub fn state<T: Any + Send + Sync>(&self) -> Result<Arc<T>> {
        self.context().state()
    }

    /// Values that filters have attached to this request.
    pub fn extensions(&self) -> &Extensions {
        &self.extensions
    }

    /// Attaches values to this request, for later filters and the handler.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.extensions
    }

    /// Adds a header to whichever reply is sent, even an error page.
    pub fn add_reply_header(&self, name: HeaderName, value: HeaderValue) {
        self.reply_headers.borrow_mut().push((name, value));
    }

    pub(super) fn running(&self) -> &Arc<Running> {
        self.app.as_ref().expect("handlers are only called through an App")
    }
}
