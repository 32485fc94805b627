//! What the container knows of a request to an async app.

use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::COOKIE;

use super::Session;
use crate::api::cookies::decode_cookies;
use crate::api::encoded_head::{fields, request_id, tag};
use crate::api::route_number::RouteNumber;
use crate::api::{Context, Peer, RequestId, Result, SessionView, session};

/// An extension of every request, and an extractor.
#[derive(Clone)]
pub struct RequestContext(Arc<Inner>);

struct Inner {
    context: Arc<Context>,
    peer: Peer,
    /// Encoded.
    head: Bytes,
    /// `None` once the response has begun without it.
    session: OnceLock<Option<Session>>,
    route: RouteNumber,
}

impl RequestContext {
    pub(super) fn new(context: Arc<Context>, peer: Peer, head: Bytes) -> Self {
        let (session, route) = Default::default();
        Self(Arc::new(Inner { context, peer, head, session, route }))
    }

    pub(super) fn route(&self) -> &RouteNumber {
        &self.0.route
    }

    /// The app's parameters and folders.
    pub fn app(&self) -> &Arc<Context> {
        &self.0.context
    }

    /// Who sent the request.
    pub fn peer(&self) -> &Peer {
        &self.0.peer
    }

    /// The id that the logs and `X-Request-Id` give the request.
    pub fn id(&self) -> RequestId {
        request_id(&self.0.head).unwrap_or_default()
    }

    /// Waits for the visitor's session, and holds it until the service returns its response.
    pub async fn session(&self) -> Result<Session> {
        let session = self.0.session.get_or_init(|| Some(Session::new(self.app().clone())));
        let session = session.as_ref().ok_or_else(Session::too_late)?;
        session.open(self.session_ids()).await?;
        Ok(session.clone())
    }

    /// Reads the visitor's session without waiting for, or holding up, their other requests.
    pub async fn session_view(&self) -> Result<SessionView> {
        if let Some(Some(session)) = self.0.session.get()
            && let Some(values) = session.values().await
        {
            return Ok(values);
        }
        Session::peek(self.app().clone(), self.session_ids()).await
    }

    /// The session, if the service has asked for it. It cannot ask after this.
    pub(super) fn take_session(&self) -> Option<&Session> {
        // With no other holder, nothing can ask.
        if Arc::strong_count(&self.0) > 1 {
            self.0.session.get_or_init(|| None);
        }
        self.0.session.get()?.as_ref()
    }

    fn session_ids(&self) -> Vec<String> {
        let names_and_values = fields(&self.0.head).zip(fields(&self.0.head).skip(1));
        let is_cookie =
            |(tag, name): (u8, &[u8])| tag == tag::NAME && name == COOKIE.as_str().as_bytes();
        let lines = names_and_values.filter(|(name, _)| is_cookie(*name));
        session::ids(lines.flat_map(|(_, (_, line))| decode_cookies(line))).collect()
    }
}

impl fmt::Debug for RequestContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RequestContext").field(self.peer()).finish()
    }
}
