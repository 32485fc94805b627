//! The head of a request: either owned, or lent by the container.
//!
//! A native app gets the second kind, so it copies only the parts that it reads.

use http::request::Parts;
use http::{HeaderMap, Uri};

use super::RequestMeta;

/// What a [`Request`](super::Request) reads its head from.
pub trait Head: Send {
    /// Canonical, from the server's root.
    fn path(&self) -> &str;
    fn query(&self) -> Option<&str>;
    /// The value of the `index`th header of this name.
    fn header(&self, name: &str, index: usize) -> Option<&[u8]>;
    fn uri(&self) -> &Uri;
    fn headers(&self) -> &HeaderMap;
    fn meta(&self) -> &RequestMeta;
}

pub(super) struct OwnedHead {
    pub parts: Parts,
    pub meta: RequestMeta,
}

impl Head for OwnedHead {
    fn path(&self) -> &str {
        self.meta.path.as_str()
    }

    fn query(&self) -> Option<&str> {
        self.parts.uri.query()
    }

    fn header(&self, name: &str, index: usize) -> Option<&[u8]> {
        Some(self.parts.headers.get_all(name).iter().nth(index)?.as_bytes())
    }

    fn uri(&self) -> &Uri {
        &self.parts.uri
    }

    fn headers(&self) -> &HeaderMap {
        &self.parts.headers
    }

    fn meta(&self) -> &RequestMeta {
        &self.meta
    }
}

/// The trimmed items in one line of a header. As bytes, so that one in Latin-1 hides no other.
pub fn split_list(line: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    line.split(move |&byte| byte == separator).map(<[u8]>::trim_ascii)
}
