//! Carries a [`PublicFile`] from the child to the server, which sends every file itself.
//!
//! It crosses as an empty 200 with the handler's headers. One more header gives the status and the
//! path, and the request's headers that choose a representation come back under a prefix, since a
//! filter may have changed them.

use http::header::{CONTENT_LENGTH, DATE};
use http::{HeaderName, HeaderValue, Method, Request, StatusCode, Uri};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::api::{Error, Result};
use crate::exchange::{PublicFile, Response};

const PUBLIC_FILE: HeaderName = HeaderName::from_static("quaycat-public-file");
const REQUEST_PREFIX: &str = "quaycat-request-";

/// In the child. Any other response passes unchanged.
pub fn encode(mut response: Response) -> Result<Response> {
    let Some(PublicFile { path, request, overlay }) = response.extensions_mut().remove() else {
        response.headers_mut().remove(PUBLIC_FILE);
        return Ok(response);
    };
    let mut headers = overlay.headers;
    let path = utf8_percent_encode(&path, NON_ALPHANUMERIC);
    headers.insert(PUBLIC_FILE, format!("{} {path}", overlay.status.as_str()).try_into()?);
    for (name, value) in &request.headers {
        if ["if-", "accept", "range"].iter().any(|start| name.as_str().starts_with(start)) {
            headers.append(HeaderName::try_from(format!("{REQUEST_PREFIX}{name}"))?, value.clone());
        }
    }
    let mut response = Response::default();
    *response.headers_mut() = headers;
    Ok(response)
}

/// In the server, for a request with this method and target.
pub fn decode(response: Response, method: Method, uri: Uri) -> Result<Response> {
    let Some(named) = response.headers().get(PUBLIC_FILE).map(HeaderValue::to_str) else {
        return Ok(response);
    };
    let (status, path) =
        named?.split_once(' ').ok_or(Error::from_status(StatusCode::BAD_GATEWAY))?;
    let (mut request, ()) = Request::builder().method(method).uri(uri).body(())?.into_parts();
    let (mut overlay, ()) = http::Response::builder().status(status).body(())?.into_parts();
    for (name, value) in response.headers() {
        if let Some(name) = name.as_str().strip_prefix(REQUEST_PREFIX) {
            request.headers.append(HeaderName::try_from(name)?, value.clone());
        } else if ![PUBLIC_FILE, CONTENT_LENGTH, DATE].contains(name) {
            overlay.headers.append(name, value.clone());
        }
    }
    let path = percent_decode_str(path).decode_utf8()?.into();
    Ok(PublicFile { path, request, overlay }.into())
}
