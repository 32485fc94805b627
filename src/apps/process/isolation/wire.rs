//! One connection for a child's calls.
//!
//! A frame is two lengths, a message in JSON, and the bytes of a session if there are any. Both
//! ends are the same build, so there is no version to agree on.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Call, Folder};

/// A connection that carries one call at a time.
pub struct Line(BufReader<UnixStream>);

impl Line {
    /// Connects to the server.
    pub fn open(folder: &Folder) -> io::Result<Self> {
        UnixStream::connect(folder.calls()).map(Self::new)
    }

    /// Makes a call and waits for its answer, whose type [`Call`] gives.
    pub fn call<T: DeserializeOwned>(&mut self, call: &Call) -> io::Result<T> {
        self.send(call, &[])?;
        Ok(self.receive()?.0)
    }

    pub(super) fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub(super) fn send(&mut self, message: &impl Serialize, data: &[u8]) -> io::Result<()> {
        let message = serde_json::to_vec(message)?;
        let [first, second] = [message.len(), data.len()].map(usize::to_ne_bytes);
        self.0.get_mut().write_all(&[&first, &second, &message[..], data].concat())
    }

    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(T, Vec<u8>)> {
        let mut lengths = [[0; size_of::<usize>()]; 2];
        self.0.read_exact(lengths.as_flattened_mut())?;
        let [message, data] = lengths.map(usize::from_ne_bytes);
        Ok((serde_json::from_slice(&self.read(message)?)?, self.read(data)?))
    }

    /// Allocates only as bytes arrive: a child with corrupt memory may send any length.
    fn read(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length.min(self.0.capacity()));
        self.0.by_ref().take(length as u64).read_to_end(&mut bytes)?;
        (bytes.len() == length).then_some(bytes).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}
