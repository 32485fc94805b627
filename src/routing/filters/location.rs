//! The address that a request asked for, and redirects to other addresses.

use std::sync::Arc;

use http::header::LOCATION;
use http::{HeaderValue, StatusCode, Uri};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::api::{CleanPath, EncodedSlash};
use crate::config::{self, Table};
use crate::exchange::{Exchange, Response, refuse};

/// What is escaped in decoded text, which is then safe in both a path and a query.
const DATA: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What is escaped in text that is already part of a URL.
const NEVER_IN_URL: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'`');

/// What a rule would rewrite a path to, if anything.
pub type RewriteRule = Arc<dyn Fn(&CleanPath) -> Option<CleanPath> + Send + Sync>;

/// What the client asked for, and how that was changed. It is among the request's extensions.
#[derive(Clone)]
pub struct Rewrites {
    /// In the order in which they were made.
    steps: Vec<Rewrite>,
    uri: Uri,
}

#[derive(Clone)]
struct Rewrite {
    from: CleanPath,
    to: CleanPath,
    rule: RewriteRule,
}

/// Marks a response whose `Location` is already as the client is to use it.
#[derive(Clone)]
pub struct ClientLocation;

impl Rewrites {
    /// The address by which the client reaches `address`, if that is on this host and differs.
    pub fn undo(&self, address: &str) -> Option<String> {
        let (path, rest) = address.split_at(address.find(['?', '#']).unwrap_or(address.len()));
        let target = parse_like(path, &self.steps[0].from).filter(|_| !path.starts_with("//"))?;
        let undo = |path, step: &Rewrite| step.undo(&path).unwrap_or(path);
        let undone = self.steps.iter().rev().fold(target.clone(), undo);
        (undone != target).then(|| format!("{}{rest}", undone.encoded()))
    }

    /// Makes a redirect name a path that the client can use.
    pub fn undo_location(&self, response: &mut Response) {
        if response.extensions().get::<ClientLocation>().is_none()
            && let Some(Ok(location)) = response.headers().get(LOCATION).map(HeaderValue::to_str)
            && let Some(Ok(location)) = self.undo(location).map(HeaderValue::try_from)
        {
            response.headers_mut().insert(LOCATION, location);
        }
    }
}

impl Rewrite {
    /// A path that this rule rewrites to `target`. A target that the rule would leave alone works
    /// as it is, and is undone only if it is the request's own folder.
    fn undo(&self, target: &CleanPath) -> Option<CleanPath> {
        let is_own_folder = target.as_str().strip_suffix('/') == Some(self.to.as_str());
        if !is_own_folder && (self.rule)(target)? == *target {
            return None;
        }
        // The rule has put one start in place of another, and kept these last segments.
        let (from, to) = (self.from.encoded(), self.to.encoded());
        let kept = from.rsplit('/').zip(to.rsplit('/')).take_while(|(a, b)| a == b);
        let kept: usize = kept.map(|(segment, _)| segment.len() + 1).sum();
        let [from, to] = [&from, &to].map(|path| &path[..path.len().saturating_sub(kept)]);
        let guess = parse_like(&format!("{from}{}", target.encoded().strip_prefix(to)?), target)?;
        ((self.rule)(&guess)? == *target).then_some(guess)
    }
}

/// Parses a path that was made from `source`, and so may have the escapes that it kept.
pub fn parse_like(path: &str, source: &CleanPath) -> Option<CleanPath> {
    let slash = if source.has_escapes { EncodedSlash::Keep } else { EncodedSlash::Reject };
    CleanPath::parse_with(path, slash).ok()
}

/// Gives the request a new path and query, and remembers the old.
pub fn rewrite(exchange: &mut Exchange, to: CleanPath, uri: Uri, rule: RewriteRule) {
    let from = std::mem::replace(&mut exchange.path, to.clone());
    let uri = std::mem::replace(&mut exchange.head.uri, uri);
    let rewrites = exchange.head.extensions.get_or_insert(Rewrites { steps: Vec::new(), uri });
    rewrites.steps.push(Rewrite { from, to, rule });
}

/// The request's path, after any that it had before rewrites.
pub fn request_paths(exchange: &Exchange) -> impl Iterator<Item = &str> + Clone {
    let earlier = exchange.head.extensions.get().map_or(&[][..], |Rewrites { steps, .. }| steps);
    earlier.iter().map(|step| &step.from).chain([&exchange.path]).map(CleanPath::as_str)
}

/// An address on this host, as the client of this request is to use it.
pub fn for_client(exchange: &Exchange, address: String) -> String {
    let rewrites = exchange.head.extensions.get::<Rewrites>();
    rewrites.and_then(|rewrites| rewrites.undo(&address)).unwrap_or(address)
}

/// The path and query that the client asked for, fit for a `Location` on the same host.
pub fn requested_target(exchange: &Exchange) -> String {
    let (path, uri) = match exchange.head.extensions.get() {
        Some(Rewrites { steps, uri }) => (&steps[0].from, uri),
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

/// A piece of the text of `path`, made safe in the same way.
pub fn encode_piece(text: &str, path: &CleanPath) -> String {
    const BUT_ESCAPES: &AsciiSet = &DATA.remove(b'%');
    utf8_percent_encode(text, if path.has_escapes { BUT_ESCAPES } else { DATA }).to_string()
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
