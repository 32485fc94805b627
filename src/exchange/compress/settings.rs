//! The `[compression]` section: which replies are compressed, and how hard.

use std::io;

use http::HeaderValue;

use super::{Encoder, Encoding};
use crate::config::{self, FromValue, ParseError, Table};

const DEFAULT_TYPES: [&str; 10] = [
    "text/*",
    "*+json",
    "*+xml",
    "application/json",
    "application/x-ndjson",
    "application/javascript",
    "application/xml",
    "application/wasm",
    "font/ttf",
    "font/otf",
];

/// The `[compression]` section of the conf file.
#[derive(Clone, Debug, PartialEq)]
pub struct CompressionConfig {
    enabled: bool,
    min_size: u64,
    types: Vec<TypePattern>,
    encodings: Vec<Encoding>,
    levels: [u32; Encoding::ALL.len()],
}

impl Default for CompressionConfig {
    fn default() -> Self {
        Self {
            enabled: false,
            min_size: 1024,
            types: DEFAULT_TYPES.map(|pattern| TypePattern(pattern.into())).into(),
            encodings: Encoding::ALL.into(),
            levels: [3; Encoding::ALL.len()],
        }
    }
}

impl CompressionConfig {
    /// Reads the section.
    pub fn read(table: &mut Table) -> config::Result<Self> {
        let default = Self::default();
        let (types, encodings) = (table.list("types")?, table.list("encodings")?);
        Ok(Self {
            enabled: table.get_or("enabled", default.enabled)?,
            min_size: table.size("min_size", default.min_size)?,
            types: if table.has("types") { types } else { default.types },
            encodings: if table.has("encodings") { encodings } else { default.encodings },
            levels: table.section("levels", |table| read_levels(table, default.levels))?,
        })
    }

    /// Whether anything is compressed at all.
    pub fn is_enabled(&self) -> bool {
        self.enabled && !self.encodings.is_empty()
    }

    /// The encodings on offer, the preferred one first.
    pub fn encodings(&self) -> &[Encoding] {
        &self.encodings
    }

    /// Whether a body of this type, and of this length if that is known, is to be compressed.
    pub fn covers(&self, content_type: &HeaderValue, length: Option<u64>) -> bool {
        if !self.is_enabled() || length.is_some_and(|length| length < self.min_size.max(1)) {
            return false;
        }
        let essence = content_type.as_bytes().split(|&byte| byte == b';').next();
        let essence = essence.unwrap_or_default().trim_ascii();
        !essence.eq_ignore_ascii_case(b"text/event-stream")
            && self
                .types
                .iter()
                .any(|it| config::matches_glob(&it.0, essence, <[u8]>::eq_ignore_ascii_case))
    }

    /// An encoder for a body of unknown length.
    pub fn encoder(&self, encoding: Encoding) -> io::Result<Encoder> {
        Encoder::new(encoding, self.levels[encoding as usize], None)
    }

    /// Compresses a whole body.
    pub fn compress(&self, encoding: Encoding, plain: &[u8]) -> io::Result<Vec<u8>> {
        Encoder::whole(encoding, self.levels[encoding as usize], plain)
    }
}

fn read_levels(table: &mut Table, mut levels: [u32; 3]) -> config::Result<[u32; 3]> {
    for (encoding, level) in Encoding::ALL.into_iter().zip(&mut levels) {
        let highest = match encoding {
            Encoding::Zstd => 19,
            Encoding::Brotli => 11,
            Encoding::Gzip => 9,
        };
        *level = table.get_or(encoding.name(), *level)?;
        if !(1..=highest).contains(level) {
            let fix = format!("write a level from 1 (fastest) to {highest} (smallest)");
            return Err(table.error(encoding.name(), "is out of range", fix));
        }
    }
    Ok(levels)
}

impl FromValue for Encoding {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        let unknown = || ParseError::new("is not an encoding", r#"write "zstd", "br" or "gzip""#);
        Self::from_name(text.trim()).ok_or_else(unknown)
    }
}

/// A media type, in which one `*` stands for any text.
#[derive(Clone, Debug, PartialEq)]
struct TypePattern(String);

impl FromValue for TypePattern {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        let text = text.trim().replace("*/*", "*");
        if text.contains([',', ';', ' '])
            || !text.contains(['/', '*'])
            || text.matches('*').count() > 1
        {
            let fix = r#"write a list such as ["text/*", "application/json", "*+xml"]"#;
            return Err(ParseError::new("is not a media type", fix));
        }
        Ok(Self(text))
    }
}
