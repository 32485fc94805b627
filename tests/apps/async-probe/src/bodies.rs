//! Bodies that stream, in both directions.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Multipart, WebSocketUpgrade};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRAILER};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use quaycat::{Context, Result};

use crate::options::Options;

static CHUNK: [u8; 16 << 10] = [b'x'; 16 << 10];
/// How many bytes have been taken from all the bodies of `/stream`.
static PRODUCED: AtomicUsize = AtomicUsize::new(0);

pub fn routes() -> Router<Arc<Context>> {
    Router::new()
        .route("/echo", any(async |body: Body| body))
        .route("/buffer", post(async |body: Bytes| body))
        .route("/count", post(count))
        .route("/parts", post(count_parts))
        .route("/trailers", post(echo_trailers))
        .route("/whole", get(whole))
        .route("/stream", get(stream))
        .route("/produced", get(async || PRODUCED.load(Relaxed).to_string()))
        .route("/events", get(send_two_events))
        .route("/socket", any(echo_messages))
        .layer(DefaultBodyLimit::disable())
}

/// Waits at `gate`, and only then reads.
async fn count(options: Options, body: Body) -> Result<String> {
    options.wait().await?;
    let add = async |sum, chunk: Bytes| Ok(sum + chunk.len());
    Ok(body.into_data_stream().try_fold(0, add).await?.to_string())
}

async fn count_parts(mut parts: Multipart) -> Result<String> {
    let mut count = 0;
    while parts.next_field().await?.is_some() {
        count += 1;
    }
    Ok(count.to_string())
}

/// Reads all of the request, and sends back its body and its trailers.
async fn echo_trailers(body: Body) -> Result<impl IntoResponse> {
    let body = body.collect().await?;
    let trailers = body.trailers().cloned().unwrap_or_default();
    let names = Vec::from_iter(trailers.keys().map(|name| name.as_str())).join(", ");
    let frames = [Frame::data(body.to_bytes()), Frame::trailers(trailers)];
    let frames = stream::iter(frames).map(Ok::<_, Infallible>);
    Ok(([(TRAILER, names)], Body::new(StreamBody::new(frames))))
}

fn text(options: &Options, body: Body) -> Result<Response> {
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, "text/plain".try_into()?)]);
    headers.extend(options.length.map(|length| (CONTENT_LENGTH, length.into())));
    Ok((StatusCode::from_u16(options.status.unwrap_or(200))?, headers, body).into_response())
}

async fn whole(options: Options) -> Result<Response> {
    text(&options, "x".repeat(options.bytes.unwrap_or(5)).into())
}

/// Streams `bytes`, waits at `gate`, and ends as `end` says.
async fn stream(options: Options) -> Result<Response> {
    let (bytes, ending) = (options.bytes.unwrap_or(5), options.clone());
    let chunks = (0..bytes).step_by(CHUNK.len()).map(move |sent| {
        let length = CHUNK.len().min(bytes - sent);
        PRODUCED.fetch_add(length, Relaxed);
        Ok(Bytes::from_static(&CHUNK[..length]))
    });
    let end = stream::once(async move {
        let ended = ending.wait().await.and_then(|()| ending.end());
        ended.map(|()| Bytes::new()).map_err(|error| io::Error::other(error.to_string()))
    });
    text(&options, Body::from_stream(stream::iter(chunks).chain(end)))
}

/// Sends an event, waits at `gate`, sends another and closes.
async fn send_two_events(options: Options) -> impl IntoResponse {
    let second = stream::once(async move { options.wait().await.map_or("failed", |()| "second") });
    let texts = stream::iter(["first"]).chain(second);
    Sse::new(texts.map(|text| Ok::<_, Infallible>(Event::default().data(text))))
}

/// It waits at `gate` before it reads.
async fn echo_messages(upgrade: WebSocketUpgrade, options: Options) -> Response {
    upgrade.protocols(["echo"]).on_upgrade(async move |mut socket| {
        let _ = options.wait().await;
        while let Some(Ok(message)) = socket.recv().await {
            // It fails only after a close.
            let _ = socket.send(message).await;
        }
        log::info!("the probe's socket has ended");
    })
}
