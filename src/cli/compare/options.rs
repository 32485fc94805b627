//! The command line, and the request that it describes.

use std::path::PathBuf;
use std::{fmt, fs};

use clap::value_parser;
use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::rig::Result;
use crate::cli::ConfOptions;

const MAX_BODY_BYTES: u64 = 100 << 20;
const NOT_IN_A_TARGET: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'#');

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// The path to ask for, with any query, as in '/shop/search?q=boat'
    #[arg(value_parser = target)]
    path: String,
    #[command(flatten)]
    pub(super) conf: ConfOptions,
    /// A setting to compare with the conf's own: a kind, or executor keys as in
    /// kind=jetty,max_threads=400. May be repeated [default: every kind]
    #[arg(long = "try", value_name = "SETTING")]
    pub(super) tries: Vec<String>,
    /// A request header, as in 'Host: shop.example.com'. May be repeated
    #[arg(short = 'H', long = "header", value_name = "HEADER", value_parser = header)]
    headers: Vec<String>,
    /// POST this file
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
    /// Connection counts, separated by commas
    #[arg(short, long, value_name = "COUNTS", value_delimiter = ',', default_value = "16,128,512")]
    #[arg(value_parser = value_parser!(u32).range(1..=20_000))]
    pub(super) connections: Vec<u32>,
    /// How often each setting is measured. Noise can be estimated from two or more
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    pub(super) rounds: u32,
    /// The length of one run of wrk [default: what fits in about two minutes]
    #[arg(long, value_parser = value_parser!(u32).range(1..=600))]
    pub(super) seconds: Option<u32>,
    /// Seconds of load that a new server gets before it is measured
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(..=600))]
    pub(super) warmup: u32,
    /// wrk's threads [default: a quarter of the cores]
    #[arg(long, value_parser = value_parser!(u32).range(1..=256))]
    pub(super) threads: Option<u32>,
    /// The folder for report.html and report.json
    #[arg(short, long, value_name = "DIR", default_value = "quaycat-compare")]
    pub(super) output: PathBuf,
}

/// The request that is sent again and again.
pub(super) struct Request {
    pub target: String,
    /// Each as `Name: value`.
    pub headers: Vec<String>,
    pub body: Option<Vec<u8>>,
}

impl Options {
    pub(super) fn request(&self) -> Result<Request> {
        for (index, name) in self.headers.iter().map(|header| name_of(header)).enumerate() {
            if self.headers[..index].iter().any(|earlier| name_of(earlier) == name) {
                return Err(format!("wrk sends a header once; join the values of {name}").into());
            }
        }
        let read = |path: &PathBuf| {
            let unreadable = |error| format!("cannot read {}: {error}", path.display());
            if fs::metadata(path).map_err(unreadable)?.len() > MAX_BODY_BYTES {
                return Err(format!("{} is over 100 MiB", path.display()));
            }
            fs::read(path).map_err(unreadable)
        };
        let body = self.body.as_ref().map(read).transpose()?;
        Ok(Request { target: self.path.clone(), headers: self.headers.clone(), body })
    }
}

impl Request {
    pub fn get(target: &str) -> Self {
        Self { target: target.into(), headers: Vec::new(), body: None }
    }

    pub fn method(&self) -> &'static str {
        if self.body.is_some() { "POST" } else { "GET" }
    }

    pub fn has_host(&self) -> bool {
        self.headers.iter().any(|header| name_of(header) == "Host")
    }
}

/// Leaves out headers' values, which may be secrets: reports get passed around.
impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.method(), self.target)?;
        let names: Vec<&str> = self.headers.iter().map(|header| name_of(header)).collect();
        if names.is_empty() { Ok(()) } else { write!(out, " (with {})", names.join(", ")) }
    }
}

fn name_of(header: &str) -> &str {
    header.split(':').next().unwrap_or(header)
}

fn target(written: &str) -> std::result::Result<String, &'static str> {
    if !written.starts_with('/') {
        return Err("write a path that starts with /, not a URL: compare starts its own servers");
    }
    Ok(utf8_percent_encode(written, NOT_IN_A_TARGET).to_string())
}

/// wrk wants a space after the colon, and knows `Host` only when it is capitalised so.
fn header(written: &str) -> std::result::Result<String, &'static str> {
    let malformed = "write it like 'Host: shop.example.com'";
    let (name, value) = written.split_once(':').ok_or(malformed)?;
    let name: HeaderName = name.trim().parse().map_err(|_| malformed)?;
    HeaderValue::from_bytes(value.as_bytes()).map_err(|_| malformed)?;
    if ["content-length", "transfer-encoding"].contains(&name.as_str()) {
        return Err("this header follows from --body");
    }
    let capitalise = |word: &str| {
        word.get(..1).unwrap_or_default().to_uppercase() + word.get(1..).unwrap_or_default()
    };
    let words: Vec<String> = name.as_str().split('-').map(capitalise).collect();
    Ok(format!("{}: {}", words.join("-"), value.trim()))
}
