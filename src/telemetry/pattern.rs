//! Compiles an access log's format, written in Tomcat's codes.
//!
//! Fields are grouped by when they can be known, so that each step of a request looks only at what
//! the format uses. No literal holds a line break.

use http::HeaderName;

use super::time_format::{self, Moment, TimePiece};
use crate::config::{FromValue, ParseError, did_you_mean};

const COMMON: &str = r#"%h %l %u %t "%r" %s %b"#;
const COMBINED: &str = r#"%h %l %u %t "%r" %s %b "%{Referer}i" "%{User-Agent}i""#;
const JSON: &str = concat!(
    r#"{"time":"%{yyyy-MM-dd'T'HH:mm:ss.SSSXXX}t","client":%a,"user":%u,"host":%v,"method":%m,"#,
    r#""path":%U,"query":%q,"protocol":%H,"status":%s,"bytes":%B,"duration_us":%D,"#,
    r#""connection":"%X","referer":%{Referer}i,"user_agent":%{User-Agent}i}"#,
);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pattern {
    pub(super) pieces: Vec<Piece>,
    /// Each field comes with the slot of the draft that it fills.
    pub(super) of_request: Vec<(usize, RequestField)>,
    pub(super) of_peer: Vec<(usize, PeerField)>,
    pub(super) of_reply: Vec<(usize, ReplyField)>,
    pub(super) slots: usize,
    /// Whether slots are JSON values: quoted, or `null` where Tomcat has `-`.
    pub(super) json: bool,
    pub(super) tells_ending: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Piece {
    Literal(String),
    Slot(usize),
    /// A slot that follows a `?` if it has a value, and is left out if not.
    Query(usize),
    Time(Moment, TimePiece),
    Status,
    Bytes,
    BytesOrDash,
    /// In units of this many nanoseconds.
    Duration(u64),
    FractionalSeconds,
    Ending,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum RequestField {
    Line,
    Method,
    Path,
    Query,
    Protocol,
    Host,
    Header(HeaderName),
    Cookie(String),
    SocketPeer,
    LocalAddress,
    LocalPort,
    ConnectionId,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum PeerField {
    Address,
    Port,
    User,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum ReplyField {
    Header(HeaderName),
    MillisecondsToHead,
}

impl Default for Pattern {
    fn default() -> Self {
        Self::compile(COMMON, false).ok().expect("the common format is valid")
    }
}

impl FromValue for Pattern {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        match text.trim().to_lowercase().as_str() {
            "common" => Self::compile(COMMON, false),
            "combined" => Self::compile(COMBINED, false),
            "json" => Self::compile(JSON, true),
            word if !word.contains('%') => Err(ParseError::new(
                "is neither a known format nor a pattern with % codes",
                did_you_mean(word, &["common", "combined", "json"]),
            )),
            _ if text.contains(|letter: char| letter.is_control() && letter != '\t') => {
                let problem = "has a line break or another control character";
                Err(ParseError::new(problem, "write the pattern on one line"))
            }
            // Patterns are pasted from server.xml.
            _ => Self::compile(&text.replace("&quot;", "\""), false),
        }
    }
}

impl Pattern {
    fn compile(mut text: &str, json: bool) -> Result<Self, ParseError> {
        let mut pattern = Self {
            pieces: Vec::new(),
            of_request: Vec::new(),
            of_peer: Vec::new(),
            of_reply: Vec::new(),
            slots: 0,
            json,
            tells_ending: false,
        };
        while let Some((literal, rest)) = text.split_once('%') {
            pattern.add_literal(literal);
            let unfinished =
                || ParseError::new("ends in the middle of a code", "finish it, or write %% for %");
            let (name, rest) = match rest.strip_prefix('{') {
                Some(braced) => braced.split_once('}').ok_or_else(unfinished)?,
                None => ("", rest),
            };
            let mut letters = rest.chars();
            pattern.add_code(letters.next().ok_or_else(unfinished)?, name)?;
            text = letters.as_str();
        }
        pattern.add_literal(text);
        pattern.add_literal("\n");
        Ok(pattern)
    }

    fn add_literal(&mut self, text: &str) {
        match self.pieces.last_mut() {
            _ if text.is_empty() => {}
            Some(Piece::Literal(last)) => last.push_str(text),
            _ => self.pieces.push(Piece::Literal(text.into())),
        }
    }

    fn add_code(&mut self, code: char, name: &str) -> Result<(), ParseError> {
        let written =
            if name.is_empty() { format!("%{code}") } else { format!("%{{{name}}}{code}") };
        let complain =
            |why: &str, fix: &str| ParseError::new(format!("has `{written}`, {why}"), fix);
        let header = || {
            let fix = "name one in braces, as in %{User-Agent}i";
            HeaderName::try_from(name).map_err(|_| complain("which names no header", fix))
        };
        match (code, name) {
            ('%', "") => self.add_literal("%"),
            ('l', "") => self.add_literal("-"),
            ('r', "") => self.add_request(RequestField::Line),
            ('m', "") => self.add_request(RequestField::Method),
            ('U', "") => self.add_request(RequestField::Path),
            ('q', "") if self.json => self.add_request(RequestField::Query),
            ('q', "") => {
                self.of_request.push((self.slots, RequestField::Query));
                self.add_slot(Piece::Query);
            }
            ('H', "") => self.add_request(RequestField::Protocol),
            ('v', "") => self.add_request(RequestField::Host),
            ('i', _) => self.add_request(RequestField::Header(header()?)),
            ('c', name) if !name.is_empty() => self.add_request(RequestField::Cookie(name.into())),
            ('a', "peer") => self.add_request(RequestField::SocketPeer),
            ('A', "") => self.add_request(RequestField::LocalAddress),
            ('p', "" | "local") => self.add_request(RequestField::LocalPort),
            ('L', "c") => self.add_request(RequestField::ConnectionId),
            ('a', "" | "remote") | ('h', "") => self.add_peer(PeerField::Address),
            ('p', "remote") => self.add_peer(PeerField::Port),
            ('u', "") => self.add_peer(PeerField::User),
            ('o', _) => self.add_reply(ReplyField::Header(header()?)),
            ('F', "") => self.add_reply(ReplyField::MillisecondsToHead),
            ('s', "") => self.pieces.push(Piece::Status),
            ('B', "") => self.pieces.push(Piece::Bytes),
            ('b', "") => self.pieces.push(Piece::BytesOrDash),
            ('T', "ns") => self.pieces.push(Piece::Duration(1)),
            ('T', "us") | ('D', "") => self.pieces.push(Piece::Duration(1_000)),
            ('T', "ms") => self.pieces.push(Piece::Duration(1_000_000)),
            ('T', "" | "s") => self.pieces.push(Piece::Duration(1_000_000_000)),
            ('T', "fracsec") => self.pieces.push(Piece::FractionalSeconds),
            ('X', "") => {
                self.tells_ending = true;
                self.pieces.push(Piece::Ending);
            }
            ('t', format) => {
                let (moment, pieces) = time_format::compile(format)?;
                self.pieces.extend(pieces.into_iter().map(|piece| Piece::Time(moment, piece)));
            }
            ('I', "") => {
                let why = "which is not supported: the log does not see the handler's thread";
                return Err(complain(why, "remove it; %{c}L tells connections apart"));
            }
            ('S', "") | ('s' | 'r', _) => {
                let why = "which is not supported: the log does not see sessions or attributes";
                let fix = "log a cookie with %{NAME}c, or a header of the reply with %{NAME}o";
                return Err(complain(why, fix));
            }
            ('>', "") => return Err(complain("which is Apache's code", "write %s for %>s")),
            _ => {
                let fix = "use %a %A %b %B %D %F %h %H %l %m %p %q %r %s %t %T %u %U %v %X %%, \
                           %{NAME}i, %{NAME}o, %{NAME}c or another code from docs/logs.md";
                return Err(complain("which is not a known code", fix));
            }
        }
        Ok(())
    }

    fn add_request(&mut self, field: RequestField) {
        self.of_request.push((self.slots, field));
        self.add_slot(Piece::Slot);
    }

    fn add_peer(&mut self, field: PeerField) {
        self.of_peer.push((self.slots, field));
        self.add_slot(Piece::Slot);
    }

    fn add_reply(&mut self, field: ReplyField) {
        self.of_reply.push((self.slots, field));
        self.add_slot(Piece::Slot);
    }

    fn add_slot(&mut self, piece: fn(usize) -> Piece) {
        self.pieces.push(piece(self.slots));
        self.slots += 1;
    }
}
