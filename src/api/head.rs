//! The head of a request: either owned, or fetched from the container piece by piece.
//!
//! A native app gets the second kind, so it pays only for the pieces that it reads.

use std::cell::OnceCell;

use http::request::Parts;
use http::{HeaderMap, Uri, Version};

use super::Peer;

/// A head that stays with the container.
pub(crate) trait HeadSource: Sync {
    /// The value of the `index`th header of this name.
    fn header(&self, name: &str, index: usize) -> Option<&[u8]>;
    fn query(&self) -> Option<&str>;
    fn version(&self) -> Version;
    fn uri(&self) -> Uri;
    fn headers(&self) -> HeaderMap;
    fn peer(&self) -> Peer;
}

#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation for each request")]
pub(super) enum Head {
    Owned(Parts, Peer),
    Lent(&'static dyn HeadSource, OnceCell<Box<Fetched>>),
}

/// The pieces of a lent head that have been asked for.
#[derive(Default)]
pub(super) struct Fetched {
    uri: OnceCell<Uri>,
    headers: OnceCell<HeaderMap>,
    peer: OnceCell<Peer>,
}

impl Head {
    pub fn header(&self, name: &str, index: usize) -> Option<&[u8]> {
        match self {
            Self::Owned(parts, _) => Some(parts.headers.get_all(name).iter().nth(index)?.as_ref()),
            Self::Lent(source, _) => source.header(name, index),
        }
    }

    pub fn query(&self) -> Option<&str> {
        match self {
            Self::Owned(parts, _) => parts.uri.query(),
            Self::Lent(source, _) => source.query(),
        }
    }

    pub fn version(&self) -> Version {
        match self {
            Self::Owned(parts, _) => parts.version,
            Self::Lent(source, _) => source.version(),
        }
    }

    pub fn uri(&self) -> &Uri {
        match self {
            Self::Owned(parts, _) => &parts.uri,
            Self::Lent(source, cell) => fetched(cell).uri.get_or_init(|| source.uri()),
        }
    }

    pub fn headers(&self) -> &HeaderMap {
        match self {
            Self::Owned(parts, _) => &parts.headers,
            Self::Lent(source, cell) => fetched(cell).headers.get_or_init(|| source.headers()),
        }
    }

    pub fn peer(&self) -> &Peer {
        match self {
            Self::Owned(_, peer) => peer,
            Self::Lent(source, cell) => fetched(cell).peer.get_or_init(|| source.peer()),
        }
    }

    pub fn into_parts(self) -> Parts {
        match self {
            Self::Owned(parts, _) => parts,
            Self::Lent(source, _) => {
                let (mut parts, ()) = http::Request::new(()).into_parts();
                parts.uri = source.uri();
                parts.version = source.version();
                parts.headers = source.headers();
                parts
            }
        }
    }
}

fn fetched(cell: &OnceCell<Box<Fetched>>) -> &Fetched {
    cell.get_or_init(Box::default)
}
