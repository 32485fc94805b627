//! The pages of a form login: HTML with `{{action}}`, `{{next}}`, `{{message}}` and `{{username}}`
//! filled in.

use std::sync::Arc;

use http::HeaderValue;
use http::header::{CONTENT_TYPE, X_FRAME_OPTIONS};

use crate::api::escape_html;
use crate::config::{Result, Table};
use crate::exchange::{Response, ResponseBody};

const LOGIN: &str = concat!(include_str!("page/head.html"), include_str!("page/login.html"));
const LOGOUT: &str = concat!(include_str!("page/head.html"), include_str!("page/logout.html"));

#[derive(Clone, Debug)]
pub struct Page(Arc<str>);

impl Page {
    /// The operator's login page, or else the built-in one.
    pub fn read(table: &mut Table) -> Result<Self> {
        let Some(path) = table.path("page")? else { return Ok(Self(LOGIN.into())) };
        let html = std::fs::read_to_string(&path).map_err(|error| {
            let fix = "name an HTML file saved as UTF-8, starting from the conf file's folder";
            table.error("page", format!("cannot be read from {}: {error}", path.display()), fix)
        })?;
        Ok(Self(html.trim_start_matches('\u{feff}').into()))
    }

    pub fn logout() -> Self {
        Self(LOGOUT.into())
    }

    pub fn reply(&self, action: &str, next: &str, message: &str, username: &str) -> Response {
        let values = [
            ("action}}", action),
            ("next}}", next),
            ("message}}", message),
            ("username}}", username),
        ];
        let mut pieces = self.0.split("{{");
        let mut html = String::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            match values.iter().find_map(|(name, value)| Some((value, piece.strip_prefix(name)?))) {
                Some((value, rest)) => html.extend([&escape_html(value), rest]),
                None => html.extend(["{{", piece]),
            }
        }
        let mut reply = Response::new(ResponseBody::Full(html.into()));
        let headers = reply.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
        headers.insert(X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
        reply
    }
}
