//! This crate's types as axum's extractors and responses.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::request::Parts;

use super::{RequestContext, Session, workers};
use crate::api::{Content, Error, Peer, Result, SessionView, User, fault};

fn context_of(parts: &Parts) -> Result<&RequestContext> {
    parts.extensions.get().ok_or_else(|| Error::internal("the request did not come from Quaycat"))
}

impl<S: Sync> FromRequestParts<S> for RequestContext {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        context_of(parts).cloned()
    }
}

impl<S: Sync> FromRequestParts<S> for Session {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        context_of(parts)?.session().await
    }
}

impl<S: Sync> FromRequestParts<S> for SessionView {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        context_of(parts)?.session_view().await
    }
}

impl<S: Sync> FromRequestParts<S> for Peer {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Ok(context_of(parts)?.peer().clone())
    }
}

fn user_of(parts: &Parts) -> Option<User> {
    context_of(parts).ok()?.peer().user.as_deref().cloned()
}

/// A 403 if no login filter of the conf covers the path.
impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        user_of(parts).ok_or_else(|| Error::new(StatusCode::FORBIDDEN, "nobody is logged in"))
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for User {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
        Ok(user_of(parts))
    }
}

/// The client gets the status and any message, and the log gets any cause.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        if self.cause().is_some() {
            let request = workers::current_request().unwrap_or_else(|| "a request".into());
            fault::report(format_args!("{request}"), &self);
        }
        self.to_response().map(|body| match body.into_content() {
            Content::Full(text) => Body::from(text),
            _ => Body::empty(),
        })
    }
}
