//! The services that can be an app.

use std::future::poll_fn;

use axum::BoxError;
use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response};
use tower_service::Service;

use crate::api::{Error, Result};

/// Any cloneable tower `Service` from an `http::Request<Body>` to an `http::Response`, such as
/// axum's `Router` or tonic's `Routes`. Its error becomes a 500, and is logged.
pub trait HttpService: Clone + Send + 'static {
    #[doc(hidden)]
    fn serve(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Body>>> + Send;
}

impl<S, B> HttpService for S
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    async fn serve(&mut self, request: Request<Body>) -> Result<Response<Body>> {
        poll_fn(|cx| self.poll_ready(cx).map_err(Error::internal)).await?;
        Ok(self.call(request).await.map_err(Error::internal)?.map(Body::new))
    }
}
