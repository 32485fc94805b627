//! What a WebSocket carries, and how it ends.

/// One whole WebSocket message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// Text.
    Text(&'a str),
    /// Bytes.
    Binary(&'a [u8]),
}

impl<'a> Message<'a> {
    /// The text, unless the message is binary.
    pub fn text(self) -> Option<&'a str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Binary(_) => None,
        }
    }

    /// The bytes of either kind.
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

macro_rules! message_from {
    ($($kind:ident $source:ty),*) => {$(
        impl<'a> From<&'a $source> for Message<'a> {
            fn from(content: &'a $source) -> Self {
                Self::$kind(content)
            }
        }
    )*};
}
message_from!(Text str, Text String, Binary [u8], Binary Vec<u8>, Binary bytes::Bytes);

/// Why a WebSocket closed, in the words of the side that closed it first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Close {
    /// A code of RFC 6455, or an application's own from 3000 to 4999.
    pub code: u16,
    /// Often empty.
    pub reason: String,
}

impl Close {
    /// 1000: the work is done.
    pub const NORMAL: u16 = 1000;
    /// 1001: the page was left, the app is stopping, or the client fell silent.
    pub const GOING_AWAY: u16 = 1001;
    /// 1002: the client broke the protocol.
    pub const PROTOCOL_ERROR: u16 = 1002;
    /// 1005: the client closed and gave no code.
    pub const NO_CODE: u16 = 1005;
    /// 1006: the connection ended with no close frame.
    pub const LOST: u16 = 1006;
    /// 1007: a text was not UTF-8.
    pub const INVALID_TEXT: u16 = 1007;
    /// 1008: the app refused a message, or the client read too slowly.
    pub const POLICY: u16 = 1008;
    /// 1009: a message was over the limit.
    pub const TOO_LARGE: u16 = 1009;
    /// 1011: a callback failed or panicked.
    pub const FAULT: u16 = 1011;

    /// A close with this code and reason.
    pub fn new(code: u16, reason: &str) -> Self {
        Self { code, reason: reason.to_owned() }
    }

    /// What a full send buffer closes with.
    pub(crate) fn too_slow() -> Self {
        Self::new(Self::POLICY, "the client reads too slowly")
    }
}
