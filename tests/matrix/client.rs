//! Makes requests in the same way on every protocol.
//!
//! On HTTP/1 each request has a connection of its own. On HTTP/2 they all share one, as a browser's do.

use std::net::SocketAddr;
use std::sync::LazyLock;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use tokio::runtime::{Builder, Runtime};

use crate::support::{self, PATIENCE, Reply};

#[derive(Clone, Copy)]
pub enum Protocol {
    Http1,
    Http2,
}

pub enum Client {
    Http1(SocketAddr),
    Http2(SendRequest<Bytes>),
}

/// A request under way. Dropping it closes its connection, or resets its stream.
pub trait Call {
    /// Sends a part of the body. An empty one ends it.
    fn send(&mut self, part: &[u8]);

    /// Waits for the reply's head.
    fn head(&mut self) -> Reply;

    /// After the head of a streamed reply, waits for a part of its body. An empty one is the end.
    fn receive(&mut self) -> Vec<u8>;

    /// Waits for the whole reply.
    fn reply(&mut self) -> Reply;
}

impl Client {
    pub fn new(protocol: Protocol, address: SocketAddr) -> Self {
        match protocol {
            Protocol::Http1 => Self::Http1(address),
            Protocol::Http2 => Self::Http2(wait(async {
                let socket = tokio::net::TcpStream::connect(address).await.unwrap();
                socket.set_nodelay(true).unwrap();
                let (sender, connection) = h2::client::handshake(socket).await.unwrap();
                tokio::spawn(connection);
                sender
            })),
        }
    }

    /// A GET has no body. Any other method's is of unknown length, unless a header gives one.
    pub fn begin(&self, method: &str, path: &str, headers: &[&str]) -> Box<dyn Call> {
        let has_body = method != "GET";
        match self {
            Self::Http1(address) => {
                let has_length = headers.iter().any(|header| header.starts_with("Content-Length:"));
                let is_chunked = has_body && !has_length;
                let mut headers = headers.to_vec();
                if is_chunked {
                    headers.push("Transfer-Encoding: chunked");
                }
                let mut connection = support::Client::connect(*address);
                connection.request(&format!("{method} {path}"), &headers);
                Box::new(Http1Call { connection, is_chunked })
            }
            Self::Http2(sender) => {
                let uri = format!("http://localhost{path}");
                let mut request = http::Request::builder().method(method).uri(uri);
                for header in headers {
                    let (name, value) = header.split_once(": ").unwrap();
                    request = request.header(name, value);
                }
                let mut sender = wait(sender.clone().ready()).unwrap();
                let (response, upload) =
                    sender.send_request(request.body(()).unwrap(), !has_body).unwrap();
                Box::new(Http2Call { upload, response, download: None })
            }
        }
    }
}

struct Http1Call {
    connection: support::Client,
    is_chunked: bool,
}

impl Call for Http1Call {
    fn send(&mut self, part: &[u8]) {
        if self.is_chunked {
            self.connection.send(format!("{:x}\r\n", part.len())).send(part).send("\r\n");
        } else {
            self.connection.send(part);
        }
    }

    fn head(&mut self) -> Reply {
        self.connection.head()
    }

    fn receive(&mut self) -> Vec<u8> {
        self.connection.chunk().unwrap()
    }

    fn reply(&mut self) -> Reply {
        self.connection.reply()
    }
}

struct Http2Call {
    upload: SendStream<Bytes>,
    response: ResponseFuture,
    download: Option<RecvStream>,
}

impl Call for Http2Call {
    fn send(&mut self, part: &[u8]) {
        let sent = self.upload.send_data(Bytes::copy_from_slice(part), part.is_empty());
        // Once it has the declared length, the server may answer and close the stream.
        assert!(sent.is_ok() || part.is_empty(), "{sent:?}");
    }

    fn head(&mut self) -> Reply {
        let (head, body) = wait(&mut self.response).unwrap().into_parts();
        self.download = Some(body);
        let headers = head.headers.iter();
        Reply {
            version: format!("{:?}", head.version),
            status: head.status.as_u16(),
            headers: headers.map(|(n, v)| (n.to_string(), v.to_str().unwrap().into())).collect(),
            body: Vec::new(),
        }
    }

    fn receive(&mut self) -> Vec<u8> {
        let download = self.download.as_mut().unwrap();
        while let Some(part) = wait(download.data()).transpose().unwrap() {
            download.flow_control().release_capacity(part.len()).unwrap();
            if !part.is_empty() {
                return part.into();
            }
        }
        Vec::new()
    }

    fn reply(&mut self) -> Reply {
        let mut reply = self.head();
        while let part @ [_, ..] = &self.receive()[..] {
            reply.body.extend(part);
        }
        reply
    }
}

/// Connections run on a worker thread, so they make progress while a test waits for something else.
#[track_caller]
fn wait<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
    });
    let limited = async { tokio::time::timeout(PATIENCE, future).await };
    RUNTIME.block_on(limited).expect("the server answers")
}
