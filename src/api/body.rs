//! The body of a reply.

use std::fmt;
use std::io::{self, Read, Write};

use bytes::Bytes;

use super::{LiveConnection, Result};

/// The body of a reply: bytes in hand, or a stream that is written once the handler has returned.
pub struct Body(Content);

/// Writes a streamed body.
pub type BodyWriter = Box<dyn FnOnce(&mut dyn Write) -> Result<()> + Send>;

/// What a [`Body`] holds, as the container sees it.
pub enum Content {
    /// All of it.
    Full(Bytes),
    /// Written by app code on an executor thread.
    Stream(BodyWriter),
    /// The container serves this path of the app's `public/` folder, off the executor.
    Public(String),
    /// A WebSocket or an event stream, which the container keeps open.
    Live(Box<LiveConnection>),
}

impl Body {
    /// No body.
    pub fn empty() -> Self {
        Bytes::new().into()
    }

    /// A body that `produce` writes, blocking while the client is slower.
    ///
    /// Writes are gathered until `flush` or until a buffer fills. If `produce` fails or panics
    /// after that, the connection is cut, so that the reply never looks complete.
    pub fn stream(produce: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static) -> Self {
        Self(Content::Stream(Box::new(produce)))
    }

    /// A body copied from `reader`, each piece sent as soon as it is read.
    pub fn from_reader(reader: impl Read + Send + 'static) -> Self {
        Self::stream(move |out| {
            let mut reader = io::BufReader::with_capacity(64 * 1024, reader);
            loop {
                let piece = io::BufRead::fill_buf(&mut reader)?;
                if piece.is_empty() {
                    return Ok(());
                }
                let length = piece.len();
                out.write_all(piece)?;
                out.flush()?;
                io::BufRead::consume(&mut reader, length);
            }
        })
    }

    /// The bytes, unless the body is streamed.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match &self.0 {
            Content::Full(bytes) => Some(bytes),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub fn from_content(content: Content) -> Self {
        Self(content)
    }

    #[doc(hidden)]
    pub fn into_content(self) -> Content {
        self.0
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::empty()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Body").field(&self.as_bytes().map(<[u8]>::len)).finish()
    }
}

macro_rules! body_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Body {
            fn from(bytes: $source) -> Self {
                Self(Content::Full(bytes.into()))
            }
        }
    )*};
}
body_from!(Bytes, Vec<u8>, String, &'static str, &'static [u8]);
