//! The content encodings, and which of them a request accepts (RFC 9110, section 12.5.3).

use http::HeaderMap;
use http::header::{ACCEPT_ENCODING, HeaderValue};

use crate::config::{FromValue, ParseError};
use crate::exchange::headers::items;

/// A content encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// `zstd`
    Zstd,
    /// `br`
    Brotli,
    /// `gzip`
    Gzip,
}

impl Encoding {
    /// Every encoding, the fastest first. `encoding as usize` is its place here.
    pub const ALL: [Self; 3] = [Self::Zstd, Self::Brotli, Self::Gzip];

    /// Its name in headers and settings.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Brotli => "br",
            Self::Gzip => "gzip",
        }
    }

    /// Its `Content-Encoding`.
    pub const fn header_value(self) -> HeaderValue {
        HeaderValue::from_static(self.name())
    }

    fn from_name(name: &str) -> Option<Self> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        let named = Self::ALL.into_iter().find(|encoding| is(encoding.name()));
        named.or_else(|| is("x-gzip").then_some(Self::Gzip))
    }
}

impl FromValue for Encoding {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        let unknown = || ParseError::new("is not an encoding", r#"write "zstd", "br" or "gzip""#);
        Self::from_name(text.trim()).ok_or_else(unknown)
    }
}

/// How much a request wants each encoding, in thousandths.
#[derive(Clone, Copy, Debug, Default)]
pub struct Accepted {
    weights: [u16; Encoding::ALL.len()],
    identity: u16,
}

impl Accepted {
    /// Reads `Accept-Encoding`. A request without one accepts no encoding.
    pub fn of(headers: &HeaderMap) -> Self {
        let mut named = [None; Encoding::ALL.len()];
        let (mut others, mut identity) = (0, None);
        for item in items(headers, ACCEPT_ENCODING).filter_map(|item| str::from_utf8(item).ok()) {
            let (name, weight) = match item.split_once(';') {
                Some((name, parameter)) => (name.trim_end(), weight(parameter).unwrap_or(0)),
                None => (item, 1000),
            };
            match Encoding::from_name(name) {
                Some(encoding) => named[encoding as usize] = Some(weight),
                None if name == "*" => others = weight,
                None if name.eq_ignore_ascii_case("identity") => identity = Some(weight),
                None => {}
            }
        }
        let weights = named.map(|weight| weight.unwrap_or(others));
        Self { weights, identity: identity.unwrap_or(others) }
    }

    /// The most wanted of `offered`, the earliest winning a tie. `None` means no encoding.
    pub fn best(self, offered: impl IntoIterator<Item = Encoding>) -> Option<Encoding> {
        let weight = |encoding: &Encoding| self.weights[*encoding as usize];
        let wanted = offered.into_iter().filter(|offer| weight(offer) >= self.identity.max(1));
        wanted.min_by_key(|offer| std::cmp::Reverse(weight(offer)))
    }
}

fn weight(parameter: &str) -> Option<u16> {
    let number = parameter.trim().strip_prefix(['q', 'Q'])?.strip_prefix('=')?;
    let share = number.parse().ok().filter(|share: &f32| (0.0..=1.0).contains(share))?;
    Some((share * 1000.0).round() as u16)
}
