//! An HTTP/1 client that sends exactly the bytes it is given.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::PATIENCE;

/// The names and values of headers or trailers.
pub type Fields = Vec<(String, String)>;

/// One connection.
pub struct Client(BufReader<TcpStream>);

/// A reply, with its body decoded.
#[derive(Debug, Default)]
pub struct Reply {
    /// Such as `HTTP/1.1`.
    pub version: String,
    /// The status code.
    pub status: u16,
    /// As they were sent.
    pub headers: Fields,
    /// Empty until it has been read.
    pub body: Vec<u8>,
}

impl Reply {
    /// The first header with this name.
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }

    /// The header that sends back the first cookie that it set.
    #[track_caller]
    pub fn cookie(&self) -> String {
        format!("Cookie: {}", self.header("set-cookie").unwrap().split(';').next().unwrap())
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

impl Client {
    /// Connects.
    pub fn connect(address: SocketAddr) -> Self {
        Self::try_connect(address).unwrap()
    }

    /// Connects, if the server is listening.
    pub fn try_connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    /// The socket.
    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    /// Sends bytes.
    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.stream().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Sends an HTTP/1.1 head, given its method and target, such as `GET /`.
    #[track_caller]
    pub fn request(&mut self, line: &str, headers: &[&str]) -> &mut Self {
        let has_host = headers.iter().any(|header| header.starts_with("Host:"));
        let all = headers.iter().copied().chain((!has_host).then_some("Host: localhost"));
        let lines: String = all.flat_map(|header| [header, "\r\n"]).collect();
        self.send(format!("{line} HTTP/1.1\r\n{lines}\r\n"))
    }

    /// Sends a GET and reads its reply.
    #[track_caller]
    pub fn get(&mut self, path: &str) -> Reply {
        self.request(&format!("GET {path}"), &[]).reply()
    }

    /// Sends a POST and reads its reply.
    #[track_caller]
    pub fn post(&mut self, path: &str, body: impl AsRef<[u8]>) -> Reply {
        let length = format!("Content-Length: {}", body.as_ref().len());
        self.request(&format!("POST {path}"), &[&length]).send(body).reply()
    }

    /// Reads a head and no more.
    #[track_caller]
    pub fn head(&mut self) -> Reply {
        self.try_head().unwrap()
    }

    /// Reads a whole reply.
    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        self.try_reply().unwrap()
    }

    /// Reads a whole reply. One that is cut short is an error.
    pub fn try_reply(&mut self) -> io::Result<Reply> {
        let mut reply = self.try_head()?;
        if matches!(reply.status, 100..200 | 204 | 304) {
            return Ok(reply);
        }
        if let Some(length) = reply.header("content-length") {
            reply.body = vec![0; length.parse().unwrap()];
            self.0.read_exact(&mut reply.body)?;
        } else if reply.header("transfer-encoding").is_some() {
            while let chunk @ [_, ..] = &self.chunk()?[..] {
                reply.body.extend(chunk);
            }
        } else {
            self.0.read_to_end(&mut reply.body)?;
        }
        Ok(reply)
    }

    /// Reads one chunk of a chunked body. The last is empty.
    pub fn chunk(&mut self) -> io::Result<Vec<u8>> {
        Ok(self.chunk_and_trailers()?.0)
    }

    /// As [`chunk`](Self::chunk). Only the last can have trailers.
    pub fn chunk_and_trailers(&mut self) -> io::Result<(Vec<u8>, Fields)> {
        let mut chunk = vec![0; usize::from_str_radix(&self.line()?, 16).unwrap()];
        self.0.read_exact(&mut chunk)?;
        Ok((chunk, self.fields()?))
    }

    /// Waits for the server's next move, and says whether it was to close.
    pub fn is_closed(&mut self) -> bool {
        match self.0.fill_buf() {
            Ok(rest) => rest.is_empty(),
            Err(error) => error.kind() == io::ErrorKind::ConnectionReset,
        }
    }

    fn try_head(&mut self) -> io::Result<Reply> {
        let line = self.line()?;
        let (version, status) = (line[..8].into(), line[9..12].parse().unwrap());
        Ok(Reply { version, status, headers: self.fields()?, body: Vec::new() })
    }

    fn fields(&mut self) -> io::Result<Fields> {
        let mut fields = Vec::new();
        while let Some((name, value)) = self.line()?.split_once(':') {
            fields.push((name.into(), value.trim().into()));
        }
        Ok(fields)
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        line.strip_suffix("\r\n").map(Into::into).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

impl From<TcpStream> for Client {
    fn from(stream: TcpStream) -> Self {
        Self(BufReader::new(stream))
    }
}

impl Read for Client {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

/// The header that logs in with this name and password.
pub fn basic(name: &str, password: &str) -> String {
    format!("Authorization: Basic {}", STANDARD.encode(format!("{name}:{password}")))
}
