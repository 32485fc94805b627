//! Signing up, logging in and logging out.

use std::sync::Mutex;

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use askama::Template;
use quaycat::{Request, Response, Result};

use crate::csrf;
use crate::database::Database;
use crate::page::{self, Page};

const USER: &str = "user";
const LONGEST_NAME: usize = 32;
const SHORTEST_PASSWORD: usize = 8;

/// Each hash takes 19 MiB, so they are made one at a time.
static HASHING: Mutex<()> = Mutex::new(());

#[derive(Template)]
#[template(path = "account.html")]
struct AccountForm<'a> {
    page: Page,
    is_signup: bool,
    token: String,
    name: &'a str,
    problem: Option<&'a str>,
}

/// The name of whoever is logged in.
pub fn user(request: &Request) -> Result<Option<String>> {
    Ok(request.session_view()?.get(USER))
}

pub fn blank_form(request: &mut Request) -> Result<Response> {
    form(request, "", None)
}

pub fn sign_up(request: &mut Request) -> Result<Response> {
    let fields = request.form()?;
    let (name, password) = (fields.require("name")?.trim(), fields.require("password")?);
    if !(1..=LONGEST_NAME).contains(&name.chars().count()) || name.contains(char::is_control) {
        return form(request, name, Some(&format!("A name has 1 to {LONGEST_NAME} characters.")));
    }
    if password.chars().count() < SHORTEST_PASSWORD {
        let problem = format!("A password has at least {SHORTEST_PASSWORD} characters.");
        return form(request, name, Some(&problem));
    }
    let hash = with_argon2(|argon2| argon2.hash_password(password.as_bytes()))?;
    if !request.state::<Database>()?.add_user(name, &hash.to_string())? {
        return form(request, name, Some("That name is taken."));
    }
    admit(request, name)
}

pub fn log_in(request: &mut Request) -> Result<Response> {
    let fields = request.form()?;
    let (name, password) = (fields.require("name")?.trim(), fields.require("password")?);
    let matches = |hash: &str| with_argon2(|it| it.verify_password(password.as_bytes(), hash));
    match request.state::<Database>()?.user(name)? {
        Some(user) if matches(&user.password_hash).is_ok() => admit(request, &user.name),
        _ => form(request, name, Some("That name or password is wrong.")),
    }
}

pub fn log_out(request: &mut Request) -> Result<Response> {
    request.session()?.invalidate()?;
    Ok(request.redirect("/"))
}

fn admit(request: &Request, name: &str) -> Result<Response> {
    let session = request.session()?;
    // Somebody else may know the id and the token from before the login.
    session.renew()?;
    csrf::new_token(request)?;
    session.set(USER, name)?;
    Ok(request.redirect("/"))
}

fn form(request: &Request, name: &str, problem: Option<&str>) -> Result<Response> {
    let (page, token) = (Page::of(request)?, csrf::token(request)?);
    let is_signup = request.path() == "/signup";
    page::render_form(&AccountForm { page, is_signup, token, name, problem }, problem)
}

fn with_argon2<T>(work: impl FnOnce(Argon2) -> T) -> T {
    let _turn = HASHING.lock();
    work(Argon2::default())
}
