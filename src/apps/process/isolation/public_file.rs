//! Carries a [`PublicFile`] from the child to the server, which sends every file itself.
//!
//! It crosses as an empty 200 with the handler's headers. One more header gives the status and the
//! path.

use http::header::{CONTENT_LENGTH, DATE};
use http::request::Parts;
use http::{HeaderName, HeaderValue, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::api::{Error, Result};
use crate::exchange::{PublicFile, Response};

const PUBLIC_FILE: HeaderName = HeaderName::from_static("quaycat-public-file");

/// In the child. Any other response passes unchanged.
pub fn encode(mut response: Response) -> Result<Response> {
    let Some(PublicFile { path, overlay, .. }) = response.extensions_mut().remove() else {
        response.headers_mut().remove(PUBLIC_FILE);
        return Ok(response);
    };
    let mut headers = overlay.headers;
    let path = utf8_percent_encode(&path, NON_ALPHANUMERIC);
    headers.insert(PUBLIC_FILE, format!("{} {path}", overlay.status.as_str()).try_into()?);
    let mut response = Response::default();
    *response.headers_mut() = headers;
    Ok(response)
}

/// In the server, for the request as it was before it went to the child.
pub fn decode(response: Response, request: Parts) -> Result<Response> {
    let Some(named) = response.headers().get(PUBLIC_FILE).map(HeaderValue::to_str) else {
        return Ok(response);
    };
    let (status, path) =
        named?.split_once(' ').ok_or(Error::from_status(StatusCode::BAD_GATEWAY))?;
    let (mut overlay, ()) = http::Response::builder().status(status).body(())?.into_parts();
    for (name, value) in response.headers() {
        if ![PUBLIC_FILE, CONTENT_LENGTH, DATE].contains(name) {
            overlay.headers.append(name, value.clone());
        }
    }
    let path = percent_decode_str(path).decode_utf8()?.into();
    Ok(PublicFile { path, request, overlay }.into())
}
