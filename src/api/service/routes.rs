//! Finds which route of an axum `Router` a request takes, and gives each pattern a number.
//!
//! Only a layer can see `MatchedPath`, and a layer costs several allocations. So a path that is
//! itself a known pattern goes to a copy of the router that has no such layer.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use axum::Router;
use axum::body::Body;
use axum::extract::MatchedPath;
use axum::middleware::map_request;
use axum::routing::future::RouteFuture;
use http::{Request, Response};
use tower_service::Service;

use super::RequestContext;
use crate::api::MAX_ROUTES;

/// The patterns that requests have matched so far, in that order.
pub(super) struct Patterns([OnceLock<MatchedPath>; MAX_ROUTES]);

impl Default for Patterns {
    fn default() -> Self {
        Self([const { OnceLock::new() }; MAX_ROUTES])
    }
}

impl Patterns {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map_while(|pattern| Some(pattern.get()?.as_str()))
    }

    fn number(&self, matched: &MatchedPath) -> usize {
        let is_it =
            |slot: &OnceLock<_>| slot.get_or_init(|| matched.clone()).as_str() == matched.as_str();
        self.0.iter().position(is_it).unwrap_or(MAX_ROUTES)
    }
}

/// A router that notes each request's route in its [`RequestContext`].
#[derive(Clone)]
pub(super) struct CountedRouter {
    plain: Router,
    layered: Router,
    patterns: Arc<Patterns>,
}

impl CountedRouter {
    pub fn new(router: Router, patterns: Arc<Patterns>) -> Self {
        // As `axum::serve` does, so that its handlers are not boxed again for each request.
        let plain = router.with_state(());
        let shared = patterns.clone();
        let layer = map_request(move |request: Request<Body>| {
            if let Some(matched) = request.extensions().get() {
                set_route(&request, shared.number(matched));
            }
            std::future::ready(request)
        });
        let layered =
            if plain.has_routes() { plain.clone().route_layer(layer) } else { plain.clone() };
        Self { plain, layered, patterns }
    }
}

impl Service<Request<Body>> for CountedRouter {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = RouteFuture<Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let path = request.uri().path();
        let Some(number) = self.patterns.iter().position(|pattern| pattern == path) else {
            return self.layered.call(request);
        };
        set_route(&request, number);
        self.plain.call(request)
    }
}

fn set_route(request: &Request<Body>, number: usize) {
    if let Some(context) = request.extensions().get::<RequestContext>() {
        context.route().set(Some(number));
    }
}
