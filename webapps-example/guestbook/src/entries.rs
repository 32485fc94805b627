//! Reading the book, signing it, and serving its pictures.

use std::io::Read;

use askama::Template;
use quaycat::{Error, Request, Response, ResponseExt, Result};

use crate::database::{Database, Entry};
use crate::page::{self, Page};
use crate::{accounts, csrf};

pub const LARGEST_UPLOAD: u64 = 10 << 20;
const LONGEST_MESSAGE: usize = 2000;
const PER_PAGE: usize = 20;

#[derive(Template)]
#[template(path = "entries.html")]
struct Book<'a> {
    page: Page,
    entries: Vec<Entry>,
    /// The id that the next page starts from.
    older: Option<i64>,
    draft: &'a str,
    problem: Option<&'a str>,
}

pub fn list(request: &mut Request) -> Result<Response> {
    book(request, "", None)
}

pub fn add(request: &mut Request) -> Result<Response> {
    let Some(author) = accounts::user(request)? else { return Ok(request.redirect("/login")) };
    let upload = csrf::upload(request)?;
    let message = upload.text("message")?.trim().replace("\r\n", "\n");
    if !(1..=LONGEST_MESSAGE).contains(&message.chars().count()) {
        let problem = format!("A message has 1 to {LONGEST_MESSAGE} characters.");
        return book(request, &message, Some(&problem));
    }
    let mut picture = None;
    if let Some(file) = upload.get("picture").filter(|part| part.file_name().is_some()) {
        let bytes = picture.insert(Vec::new());
        file.reader()?.read_to_end(bytes)?;
        if picture_type(bytes).is_none() {
            return book(request, &message, Some("A picture must be a PNG, JPEG, GIF or WebP."));
        }
    }
    request.state::<Database>()?.add_entry(&author, &message, picture.as_deref())?;
    Ok(request.redirect("/"))
}

pub fn picture(request: &mut Request) -> Result<Response> {
    let picture = request.state::<Database>()?.picture(request.param_as("id")?)?;
    let picture = picture.ok_or_else(Error::not_found)?;
    let media_type = picture_type(&picture).ok_or_else(Error::not_found)?;
    Response::new(picture.into())
        .with_header("content-type", media_type)?
        .with_header("cache-control", "max-age=3600")
}

fn book(request: &Request, draft: &str, problem: Option<&str>) -> Result<Response> {
    let from = request.query().get("from").and_then(|id| id.parse().ok()).unwrap_or(i64::MAX);
    let mut entries = request.state::<Database>()?.entries(from, PER_PAGE as i64 + 1)?;
    let older = entries.get(PER_PAGE).map(|entry| entry.id);
    entries.truncate(PER_PAGE);
    page::render_form(&Book { page: Page::of(request)?, entries, older, draft, problem }, problem)
}

/// Goes by the bytes, never by the name or type that was sent. SVG is out, as it can hold scripts.
fn picture_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}
