//! The address that a request asked for, and redirects to other addresses.

use http::header::LOCATION;
use http::{HeaderValue, StatusCode, Uri};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::api::CleanPath;
use crate::config::{self, Table};
use crate::exchange::{Exchange, Response, refuse};

/// What is escaped in decoded text, which is then safe in both a path and a query.
const DATA: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What is escaped in text that is already part of a URL.
const NEVER_IN_URL: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'`');

/// What the client asked for. A rewrite leaves this among the request's extensions.
#[derive(Clone)]
struct Original {
    /// Each path that was rewritten, the client's own first.
    paths: Vec<CleanPath>,
    uri: Uri,
}

/// Gives the request a new path and query, and remembers the old.
pub fn rewrite(exchange: &mut Exchange, path: CleanPath, uri: Uri) {
    let path = std::mem::replace(&mut exchange.path, path);
    let uri = std::mem::replace(&mut exchange.head.uri, uri);
    exchange.head.extensions.get_or_insert(Original { paths: Vec::new(), uri }).paths.push(path);
}

/// The request's path, after any that it had before rewrites.
pub fn request_paths(exchange: &Exchange) -> impl Iterator<Item = &str> + Clone {
    let earlier = exchange.head.extensions.get().map_or(&[][..], |Original { paths, .. }| paths);
    earlier.iter().chain([&exchange.path]).map(CleanPath::as_str)
}

/// The path and query that the client asked for, fit for a `Location` on the same host.
pub fn requested_target(exchange: &Exchange) -> String {
    let (path, uri) = match exchange.head.extensions.get() {
        Some(Original { paths, uri }) => (&paths[0], uri),
        None => (&exchange.path, &exchange.head.uri),
    };
    match uri.query() {
        Some(query) => format!("{}?{}", path.encoded(), encode_url(query)),
        None => path.encoded().into(),
    }
}

/// Decoded text, made safe for a path or a query.
pub fn encode_data(text: &str) -> String {
    utf8_percent_encode(text, DATA).to_string()
}

/// Part of a URL, with whatever may not appear in one escaped.
pub fn encode_url(text: &str) -> String {
    utf8_percent_encode(text, NEVER_IN_URL).to_string()
}

/// Reads the `status` of a redirect.
pub fn read_status(table: &mut Table, default: StatusCode) -> config::Result<StatusCode> {
    let statuses = [
        ("301", StatusCode::MOVED_PERMANENTLY),
        ("302", StatusCode::FOUND),
        ("303", StatusCode::SEE_OTHER),
        ("307", StatusCode::TEMPORARY_REDIRECT),
        ("308", StatusCode::PERMANENT_REDIRECT),
    ];
    Ok(table.choice("status", &statuses)?.unwrap_or(default))
}

pub fn redirect(status: StatusCode, location: String) -> Response {
    let Ok(location) = HeaderValue::try_from(location) else {
        return refuse(StatusCode::BAD_REQUEST, "this address cannot be redirected");
    };
    let mut response = Response::default();
    *response.status_mut() = status;
    response.headers_mut().insert(LOCATION, location);
    response
}
