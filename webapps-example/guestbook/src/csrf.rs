//! Refuses forms that another site made a browser send.
//!
//! Each form carries a random token that is also in the session. A filter checks it, so that no
//! handler can forget to.

use std::sync::Arc;

use quaycat::{Error, Multipart, Next, Request, Response, Result, StatusCode};
use subtle::ConstantTimeEq;

/// Names both the form's field and the session's value.
const TOKEN: &str = "token";

/// The token for this visitor's forms.
pub fn token(request: &Request) -> Result<String> {
    match request.session()?.get(TOKEN) {
        Some(token) => Ok(token),
        None => new_token(request),
    }
}

/// Replaces the token, so that the one before is worthless.
pub fn new_token(request: &Request) -> Result<String> {
    let token = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
    request.session()?.set(TOKEN, &token)?;
    Ok(token)
}

/// The filter. An upload can be read only once, so handlers get it from [`upload`].
pub fn check(request: &mut Request, next: Next) -> Result<Response> {
    if request.method().is_safe() {
        return next.run(request);
    }
    let sent = if request.header("content-type").is_some_and(|it| it.starts_with("multipart/")) {
        let upload = Arc::new(request.multipart()?);
        request.extensions_mut().insert(Arc::clone(&upload));
        upload.text(TOKEN).unwrap_or_default()
    } else {
        request.form()?.get(TOKEN).unwrap_or_default().to_owned()
    };
    match request.session_view()?.get::<String>(TOKEN) {
        Some(token) if token.as_bytes().ct_eq(sent.as_bytes()).into() => next.run(request),
        _ => Err(Error::new(StatusCode::FORBIDDEN, "That form has expired. Please try again.")),
    }
}

/// The upload that the filter read.
pub fn upload(request: &Request) -> Result<&Multipart> {
    let upload = request.extensions().get::<Arc<Multipart>>();
    upload.map(Arc::as_ref).ok_or(Error::from_status(StatusCode::UNSUPPORTED_MEDIA_TYPE))
}
