//! The `[files]` section of an app's `app.toml`.

use http::HeaderValue;

use super::{media_type, root};
use crate::config::{self, FromValue, ParseError, Table};

/// How an app's static files are served.
#[derive(Clone, Debug, PartialEq)]
pub struct FilesConfig {
    welcome: Vec<String>,
    /// Starts with a slash.
    pub(super) fallback: Option<String>,
    pub(super) precompressed: bool,
    charset: Field,
    /// By extension, which has no dot.
    types: Vec<(String, Field)>,
    cache_control: Field,
    /// By pattern, in the order written.
    cache_control_for: Vec<(String, Field)>,
}

impl Default for FilesConfig {
    fn default() -> Self {
        Self {
            welcome: vec!["index.html".into(), "index.htm".into()],
            fallback: None,
            precompressed: true,
            charset: Field(HeaderValue::from_static("utf-8")),
            types: Vec::new(),
            // Left to guess, browsers keep old scripts for days after a redeploy.
            cache_control: Field(HeaderValue::from_static("no-cache")),
            cache_control_for: Vec::new(),
        }
    }
}

impl FilesConfig {
    /// Reads the section.
    pub fn read(table: &mut Table) -> config::Result<Self> {
        let default = Self::default();
        let welcome = table.list("welcome")?.into_iter().map(|Name(name)| name).collect();
        Ok(Self {
            welcome: if table.has("welcome") { welcome } else { default.welcome },
            fallback: table.get("fallback")?.map(|Name(name)| format!("/{name}")),
            precompressed: table.get_or("precompressed", default.precompressed)?,
            charset: table.get_or("charset", default.charset)?,
            types: table.section("types", |table| table.each(read_type))?,
            cache_control: table.get_or("cache_control", default.cache_control)?,
            cache_control_for: table.section("cache_control_for", |table| table.each(read_rule))?,
        })
    }

    /// The files that a path ending in a slash may lead to.
    pub fn welcome(&self) -> &[String] {
        &self.welcome
    }

    /// The `Content-Type` of the file called `name`.
    pub(super) fn content_type(&self, name: &str) -> HeaderValue {
        let extension = media_type::extension(name).unwrap_or_default();
        let chosen = self.types.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension));
        let kind = chosen.map_or_else(|| media_type::of(extension), |(_, kind)| kind.0.clone());
        media_type::with_charset(kind, &self.charset.0)
    }

    /// The `Cache-Control` of the file called `name`, if it has one.
    pub(super) fn cache_control(&self, name: &str) -> Option<HeaderValue> {
        let fits = |pattern| config::matches_glob(pattern, name.as_bytes(), <[u8]>::eq);
        let rule = self.cache_control_for.iter().find(|(pattern, _)| fits(pattern));
        let Field(value) = rule.map_or(&self.cache_control, |(_, value)| value);
        (!value.is_empty()).then(|| value.clone())
    }
}

fn read_type(table: &mut Table, extension: &str) -> config::Result<(String, Field)> {
    let kind: Field = table.require(extension, "")?;
    let bare = extension.trim_start_matches(['*', '.']);
    if bare.contains(['.', '/']) || !kind.0.as_bytes().contains(&b'/') {
        let fix =
            r#"write the text after the last dot and a type, as in gpx = "application/gpx+xml""#;
        return Err(table.error(extension, "is not an extension and its media type", fix));
    }
    Ok((bare.into(), kind))
}

fn read_rule(table: &mut Table, pattern: &str) -> config::Result<(String, Field)> {
    if !pattern.starts_with(['/', '*']) {
        let fix = r#"start it with / or *, in quotes, as in "/assets/*" or "*.html""#;
        return Err(table.error(pattern, "can match no file", fix));
    }
    Ok((pattern.into(), table.require(pattern, "")?))
}

/// Text that can go in a header.
#[derive(Clone, Debug, PartialEq)]
struct Field(HeaderValue);

impl FromValue for Field {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        let unfit = |_| ParseError::new("cannot go in a header", "remove the line breaks");
        HeaderValue::from_str(text.trim()).map(Self).map_err(unfit)
    }
}

/// A file's name, without a leading slash.
struct Name(String);

impl FromValue for Name {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        let name = text.trim().trim_start_matches("./").trim_start_matches('/');
        if name.is_empty() || name.contains('\\') || root::is_hidden(name) {
            let fix = r#"name a file inside public/ that is not hidden, such as "index.html""#;
            return Err(ParseError::new("cannot be served", fix));
        }
        Ok(Self(name.into()))
    }
}
