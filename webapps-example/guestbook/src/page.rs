//! What all pages share. Askama checks the templates at compile time and escapes every value.

use askama::Template;
use quaycat::{Error, Request, Response, ResponseExt, Result, StatusCode, reply};

use crate::{accounts, csrf};

/// What `layout.html` shows.
pub struct Page {
    pub title: String,
    /// Starts each link, so that the app works under any name.
    pub base: String,
    pub user: Option<User>,
}

pub struct User {
    pub name: String,
    pub token: String,
}

impl Page {
    pub fn of(request: &Request) -> Result<Self> {
        let title = request.context().param("title").unwrap_or("Guestbook").to_owned();
        // Someone who only reads needs no token, and so gets no session.
        let user = match accounts::user(request)? {
            Some(name) => Some(User { name, token: csrf::token(request)? }),
            None => None,
        };
        Ok(Self { title, base: request.context_path().to_owned(), user })
    }
}

/// A page with a form. If the form was refused, the status says so too.
pub fn render_form(template: &impl Template, problem: Option<&str>) -> Result<Response> {
    let status = problem.map_or(StatusCode::OK, |_| StatusCode::UNPROCESSABLE_ENTITY);
    Ok(render(template)?.with_status(status))
}

fn render(template: &impl Template) -> Result<Response> {
    reply::html(template.render()?).with_header("cache-control", "no-store")
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    page: Page,
    status: StatusCode,
    message: &'a str,
}

/// Shows only what an error has for the visitor. Its cause is in the server's log.
pub fn error(request: &mut Request, error: &Error) -> Result<Response> {
    let status = error.status();
    let message = match status {
        StatusCode::NOT_FOUND => "There is no such page.",
        StatusCode::PAYLOAD_TOO_LARGE => "That is too large. A picture can have up to 10 MB.",
        _ => error.message().unwrap_or("That did not work."),
    };
    render(&ErrorPage { page: Page::of(request)?, status, message })
}
