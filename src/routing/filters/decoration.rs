//! What filters add to a reply, decided while the request is still at hand.

use std::sync::Arc;

use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderValue};

use super::FiltersConfig;
use super::cors::Cors;
use super::headers::HeaderEdits;
use super::scope::{Place, covering};
use crate::exchange::Response;
use crate::exchange::headers::items;

/// What filters add to one request's reply. The default adds nothing.
#[derive(Default)]
pub struct Decoration {
    edits: Vec<Arc<HeaderEdits>>,
    /// With the origin that it grants.
    cors: Option<(Arc<Cors>, Option<HeaderValue>)>,
    /// Whether the reply is for one logged-in user.
    pub(super) private: bool,
}

impl Decoration {
    pub(super) fn new(settings: &FiltersConfig, place: &Place) -> Self {
        let cors = covering(&settings.cors, place).next();
        Self {
            edits: covering(&settings.headers, place).cloned().collect(),
            cors: cors.map(|cors| (cors.clone(), cors.grant(&place.exchange.head))),
            private: false,
        }
    }

    /// Changes the reply's headers. It is for every reply, refusals included.
    pub fn apply(self, reply: &mut Response) {
        for edits in &self.edits {
            edits.apply(reply);
        }
        if let Some((cors, grant)) = self.cors {
            cors.decorate(grant, reply.headers_mut());
        }
        if self.private {
            keep_from_shared_caches(reply.headers_mut());
        }
    }
}

/// Makes `Cache-Control` private, and keeps what it says to the user's own browser.
fn keep_from_shared_caches(headers: &mut HeaderMap) {
    let is_about_sharing = |directive: &[u8]| {
        let name = directive.split(|&byte| byte == b'=').next().unwrap_or_default();
        ["public", "private", "s-maxage"].iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()))
    };
    let kept = items(headers, CACHE_CONTROL).filter(|it| !is_about_sharing(it));
    let value = [&b"private"[..]].into_iter().chain(kept).collect::<Vec<_>>().join(&b", "[..]);
    let value = HeaderValue::try_from(value).expect("it is made of pieces of header values");
    headers.insert(CACHE_CONTROL, value);
}
