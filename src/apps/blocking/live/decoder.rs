//! Turns a WebSocket client's bytes into messages. tungstenite checks them and answers pings.
//!
//! tungstenite's buffer never shrinks. So it is fed one frame at a time, which leaves it holding
//! nothing at the end of a message, and after a large one it is replaced.

use std::io::{self, Cursor, ErrorKind, Read, Write};

use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig, WebSocketContext};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::callbacks::CallbackDispatcher;
use super::outbox::Outbox;
use crate::api::Close;

const BUFFER: usize = 2048;
/// A control frame may be this long, whatever the limit on messages.
const LONGEST_CONTROL: usize = 125;

pub(super) struct Decoder {
    context: WebSocketContext,
    /// The start of a frame's header, whose rest has yet to arrive.
    partial: Vec<u8>,
    /// How much of the frame in hand has yet to be fed.
    frame_left: u64,
}

/// Why no more is to be decoded.
pub(super) enum End {
    /// The client sent this close.
    Closed(Close),
    /// The client is to be sent this close.
    Broken(Close),
}

impl Decoder {
    pub fn new(message_limit: usize) -> Self {
        let config = WebSocketConfig::default()
            .read_buffer_size(BUFFER)
            .max_message_size(Some(message_limit))
            .max_frame_size(Some(message_limit.max(LONGEST_CONTROL)));
        let context = WebSocketContext::new(Role::Server, Some(config));
        Self { context, partial: Vec::new(), frame_left: 0 }
    }

    /// Passes on every message that `input` completes.
    pub fn decode(&mut self, input: &[u8], callbacks: &mut CallbackDispatcher) -> Result<(), End> {
        let mut joined = std::mem::take(&mut self.partial);
        let mut input = input;
        if !joined.is_empty() {
            joined.extend_from_slice(input);
            input = &joined;
        }
        let mut owes_pong = false;
        while !input.is_empty() || owes_pong {
            let (frame_left, outbox) = (&mut self.frame_left, &**callbacks.outbox());
            let read = self.context.read(&mut Feed { input: &mut input, frame_left, outbox });
            owes_pong = matches!(read, Ok(Message::Ping(_)));
            match read {
                Ok(message @ (Message::Text(_) | Message::Binary(_))) => {
                    if message.len() > BUFFER {
                        let config = *self.context.get_config();
                        self.context = WebSocketContext::new(Role::Server, Some(config));
                    }
                    callbacks.push(message);
                }
                Ok(Message::Close(None)) => {
                    return Err(End::Closed(Close::new(Close::NO_CODE, "")));
                }
                Ok(Message::Close(Some(frame))) => {
                    return Err(End::Closed(Close::new(frame.code.into(), &frame.reason)));
                }
                Ok(_) => {}
                Err(Error::Io(_)) => break,
                Err(error) => return Err(End::Broken(self.refusal(&error))),
            }
        }
        self.partial = input.to_vec();
        Ok(())
    }

    fn refusal(&self, error: &Error) -> Close {
        match (error, self.context.get_config().max_message_size) {
            (Error::Capacity(_), Some(limit)) => Close::new(
                Close::TOO_LARGE,
                &format!("a message is over the limit of {limit} bytes"),
            ),
            (Error::Utf8(_), _) => Close::new(Close::INVALID_TEXT, "a text is not UTF-8"),
            _ => Close::new(Close::PROTOCOL_ERROR, "a frame breaks RFC 6455"),
        }
    }
}

/// The stream that tungstenite sees. Its only error is that the input has run out.
struct Feed<'a, 'input> {
    input: &'a mut &'input [u8],
    frame_left: &'a mut u64,
    outbox: &'a Outbox,
}

impl Read for Feed<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if *self.frame_left == 0 {
            let mut header = Cursor::new(*self.input);
            *self.frame_left = match FrameHeader::parse(&mut header) {
                Ok(Some((_, length))) => length.saturating_add(header.position()),
                Ok(None) => 0,
                // tungstenite is about to find the same fault.
                Err(_) => u64::MAX,
            };
        }
        match self.input.take(*self.frame_left).read(buffer)? {
            0 => Err(ErrorKind::WouldBlock.into()),
            length => {
                *self.frame_left -= length as u64;
                Ok(length)
            }
        }
    }
}

impl Write for Feed<'_, '_> {
    fn write(&mut self, pong: &[u8]) -> io::Result<usize> {
        self.outbox.send_control(pong);
        Ok(pong.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
