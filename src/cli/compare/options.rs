//! The command line, and the request that it describes.

use std::fs;
use std::path::PathBuf;

use clap::value_parser;
use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::client::{Request, name_of};
use crate::cli::conf::ConfOptions;
use crate::cli::error::{Result, cannot};

const MAX_BODY_BYTES: u64 = 100 << 20;
const NOT_IN_A_TARGET: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'#');

#[derive(clap::Args)]
pub struct CompareOptions {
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

impl CompareOptions {
    pub(super) fn request(&self) -> Result<Request> {
        for (index, name) in self.headers.iter().map(|header| name_of(header)).enumerate() {
            if self.headers[..index].iter().any(|earlier| name_of(earlier) == name) {
                return Err(format!("wrk sends a header once; join the values of {name}").into());
            }
        }
        let read = |path: &PathBuf| {
            if fs::metadata(path).map_err(cannot("read", path))?.len() > MAX_BODY_BYTES {
                return Err(format!("{} is over 100 MiB", path.display()));
            }
            fs::read(path).map_err(cannot("read", path))
        };
        let body = self.body.as_ref().map(read).transpose()?;
        Ok(Request { target: self.path.clone(), headers: self.headers.clone(), body })
    }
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
