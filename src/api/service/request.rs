//! Builds the request that a service gets, as `axum::serve` and `nest` would have built it.

use std::convert::Infallible;
use std::future::ready;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use axum::body::Body;
use axum::extract::{ConnectInfo, NestedPath, OriginalUri};
use axum::{Extension, Router};
use bytes::Bytes;
use http::{Extensions, Method, Request, Response, Uri};
use http_body::{Frame, SizeHint};
use tower_service::Service;

use super::RequestContext;
use crate::api::abi::{BodyFrame, BodyReader, ForeignBody, HTTP_VERSIONS};
use crate::api::encoded_head::{decode_trailers, fields, read_header, read_peer, tag};
use crate::api::{Context, Error, Peer, Result, path};

/// What `ConnectInfo` gives for a client on a Unix socket.
const NO_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

pub(super) struct RequestBuilder {
    context: Arc<Context>,
    /// What every request's extensions begin as.
    extensions: Extensions,
}

pub(super) struct BuiltRequest {
    pub request: Request<Body>,
    pub context: RequestContext,
    /// What the client sends after a 101, if it asks for one.
    pub tunnel: Option<ForeignBody>,
}

impl RequestBuilder {
    pub async fn new(context: Arc<Context>) -> Result<Self> {
        // A clone keeps the room that this makes, so a request's map does not have to grow.
        let mut extensions = Extensions::new();
        let _ = (extensions.insert(0_u8), extensions.insert(0_u16));
        let _ = (extensions.insert(0_u32), extensions.insert(0_u64));
        extensions.clear();
        if !context.context_path().is_empty()
            && let Some(nested_path) = nested_path(&path::encode(context.context_path())).await?
        {
            extensions.insert(nested_path);
        }
        Ok(Self { context, extensions })
    }

    pub fn build(&self, head: &Bytes, stream: ForeignBody) -> Result<BuiltRequest> {
        let (mut parts, ()) = Request::new(()).into_parts();
        parts.extensions = self.extensions.clone();
        let (mut peer, mut name, mut whole_uri) = (Peer::default(), &[][..], None);
        let (mut body, mut length, mut is_upgrade) = (None, None, false);
        for (tag, value) in fields(head) {
            match tag {
                tag::METHOD => parts.method = Method::from_bytes(value)?,
                tag::VERSION => {
                    let known = value.first().and_then(|&at| HTTP_VERSIONS.get(usize::from(at)));
                    parts.version = known.copied().unwrap_or_default();
                }
                tag::TARGET => parts.uri = Uri::from_maybe_shared(head.slice_ref(value))?,
                tag::URI => whole_uri = Some(Uri::from_maybe_shared(head.slice_ref(value))?),
                tag::NAME => name = value,
                tag::VALUE => read_header(&mut parts.headers, head, name, value),
                tag::BODY => body = Some(Body::from(head.slice_ref(value))),
                tag::LENGTH => length = value.try_into().ok().map(u64::from_le_bytes),
                tag::UPGRADE => is_upgrade = true,
                tag::REQUEST_ID => {}
                _ => read_peer(&mut peer, tag, value),
            }
        }
        if let Some(whole) = whole_uri {
            if whole.authority().is_some() {
                let mut absolute = whole.clone().into_parts();
                absolute.path_and_query = parts.uri.path_and_query().cloned();
                parts.uri = Uri::from_parts(absolute)?;
            }
            parts.extensions.insert(OriginalUri(whole));
        }
        parts.extensions.insert(ConnectInfo(peer.address.unwrap_or(NO_ADDRESS)));
        let context = RequestContext::new(self.context.clone(), peer, head.clone());
        parts.extensions.insert(context.clone());
        let (body, tunnel) = match body {
            _ if is_upgrade => (Body::empty(), Some(stream)),
            Some(body) => (body, None),
            None if stream.is_none() => (Body::empty(), None),
            None => (Body::new(StreamingBody { stream, remaining: length }), None),
        };
        Ok(BuiltRequest { request: Request::from_parts(parts, body), context, tunnel })
    }
}

/// Only a router can make one, so a router is asked for it.
async fn nested_path(prefix: &str) -> Result<Option<NestedPath>> {
    #[derive(Clone)]
    struct Echo;
    impl Service<Request<Body>> for Echo {
        type Response = (Option<Extension<NestedPath>>, ());
        type Error = Infallible;
        type Future = std::future::Ready<Result<Self::Response, Infallible>>;

        fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Infallible>> {
            Poll::Ready(Ok(()))
        }

        fn call(&mut self, request: Request<Body>) -> Self::Future {
            ready(Ok((request.extensions().get().cloned().map(Extension), ())))
        }
    }
    let mut router = Router::new().without_v07_checks().nest_service(prefix, Echo);
    let mut response: Response<Body> =
        router.call(Request::get(prefix).body(Body::empty())?).await?;
    Ok(response.extensions_mut().remove())
}

/// A body that is read only as fast as the app polls it.
struct StreamingBody {
    stream: ForeignBody,
    remaining: Option<u64>,
}

impl http_body::Body for StreamingBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let to_io = |error: Error| error.into_io(ErrorKind::InvalidData);
        let frame = match self.stream.read(cx).map_err(to_io)? {
            BodyFrame::Pending => return Poll::Pending,
            BodyFrame::Data(chunk) => {
                self.remaining = self.remaining.map(|left| left.saturating_sub(chunk.len() as u64));
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
            BodyFrame::Trailers(encoded) => Some(Ok(Frame::trailers(decode_trailers(&encoded)))),
            BodyFrame::End => None,
        };
        self.stream = ForeignBody::NONE;
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
