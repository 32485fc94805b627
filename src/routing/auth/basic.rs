//! HTTP Basic authentication (RFC 7617).

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};

/// A name and password as a client presented them.
#[derive(Clone)]
pub struct Credentials {
    /// The login name.
    pub name: String,
    /// The password, in clear.
    pub password: String,
}

impl Credentials {
    /// The Basic credentials of a request, if it has well-formed ones.
    pub fn from_basic(headers: &HeaderMap) -> Option<Self> {
        let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("basic") {
            return None;
        }
        let bytes = STANDARD.decode(encoded.trim()).ok()?;
        // The challenge asks for UTF-8, but Python's requests, for one, sends Latin-1 regardless.
        let text = String::from_utf8(bytes)
            .unwrap_or_else(|error| error.into_bytes().into_iter().map(char::from).collect());
        let (name, password) = text.split_once(':')?;
        Some(Self { name: name.into(), password: password.into() })
    }
}

/// The `WWW-Authenticate` value that asks for Basic credentials.
pub fn basic_challenge(realm: &str) -> HeaderValue {
    let realm = realm.replace(char::is_control, " ").replace('\\', r"\\").replace('"', "\\\"");
    HeaderValue::try_from(format!(r#"Basic realm="{realm}", charset="UTF-8""#).into_bytes())
        .expect("only control characters are invalid in a header value")
}
