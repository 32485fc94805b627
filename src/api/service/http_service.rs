//! The services that can be an app.

use std::task::{Context, Poll};

use axum::BoxError;
use axum::body::Body;
use bytes::Bytes;
use futures_util::future::{FutureExt, Map};
use http::{Request, Response};
use tower_service::Service;

use crate::api::{Error, Result};

/// Any cloneable tower `Service` from an `http::Request<Body>` to an `http::Response`, such as
/// axum's `Router` or tonic's `Routes`. Its error becomes a 500, and is logged.
pub trait HttpService: Clone + Send + 'static {
    #[doc(hidden)]
    fn poll_ready_to_serve(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>>;

    #[doc(hidden)]
    type Serving: Future<Output = Result<Response<Body>>> + Send;

    #[doc(hidden)]
    fn serve(&mut self, request: Request<Body>) -> Self::Serving;
}

impl<S, B> HttpService for S
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Serving = Map<S::Future, fn(Result<Response<B>, S::Error>) -> Result<Response<Body>>>;

    fn poll_ready_to_serve(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_ready(cx).map_err(Error::internal)
    }

    fn serve(&mut self, request: Request<Body>) -> Self::Serving {
        self.call(request).map(|result| Ok(result.map_err(Error::internal)?.map(Body::new)))
    }
}
