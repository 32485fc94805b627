//! The gRPC service `probe.Text`, on tonic. Its messages are plain text, so it needs no `protoc`.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::routing::post;
use bytes::{Buf, BufMut};
use futures_util::{TryStreamExt, stream};
use quaycat::Context;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::server::Grpc;
use tonic::{Response, Status, Streaming};
use tower::service_fn;

pub fn routes() -> Router<Arc<Context>> {
    let unary = async |call: Request| Grpc::new(Text).unary(service_fn(upper), call).await;
    let split =
        async |call: Request| Grpc::new(Text).server_streaming(service_fn(split), call).await;
    let join = async |call: Request| Grpc::new(Text).client_streaming(service_fn(join), call).await;
    let chat = async |call: Request| Grpc::new(Text).streaming(service_fn(chat), call).await;
    Router::new()
        .route("/probe.Text/Upper", post(unary))
        .route("/probe.Text/Split", post(split))
        .route("/probe.Text/Join", post(join))
        .route("/probe.Text/Chat", post(chat))
}

type Answer<T> = Result<Response<T>, Status>;

fn to_upper(text: &str) -> Result<String, Status> {
    if text == "bad" { Err(Status::invalid_argument("refused")) } else { Ok(text.to_uppercase()) }
}

async fn upper(call: tonic::Request<String>) -> Answer<String> {
    to_upper(call.get_ref()).map(Response::new)
}

async fn split(
    call: tonic::Request<String>,
) -> Answer<impl stream::Stream<Item = Result<String, Status>>> {
    Ok(Response::new(stream::iter(Vec::from_iter(call.get_ref().split(' ').map(to_upper)))))
}

async fn join(call: tonic::Request<Streaming<String>>) -> Answer<String> {
    to_upper(&call.into_inner().try_collect::<String>().await?).map(Response::new)
}

async fn chat(
    call: tonic::Request<Streaming<String>>,
) -> Answer<impl stream::Stream<Item = Result<String, Status>>> {
    Ok(Response::new(call.into_inner().and_then(async |text| to_upper(&text))))
}

struct Text;

impl Codec for Text {
    type Encode = String;
    type Decode = String;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Text {
    type Item = String;
    type Error = Status;

    fn encode(&mut self, text: String, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(text.as_bytes());
        Ok(())
    }
}

impl Decoder for Text {
    type Item = String;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<String>, Status> {
        Ok(Some(String::from_utf8_lossy(&buffer.copy_to_bytes(buffer.remaining())).into()))
    }
}
