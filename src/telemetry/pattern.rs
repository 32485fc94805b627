//! Compiles an access log's format, written in Tomcat's codes.
//!
//! A request copies only the fields that the format uses. No literal holds a line break.

use http::HeaderName;

use super::escape;
use crate::config::{FromValue, ParseError, did_you_mean};

const COMMON: &str = r#"%h %l %u %t "%r" %s %b"#;
const COMBINED: &str = r#"%h %l %u %t "%r" %s %b "%{Referer}i" "%{User-Agent}i""#;
const JSON: &str = concat!(
    r#"{"time":"%{yyyy-MM-dd'T'HH:mm:ss.SSSXXX}t","client":%a,"user":%u,"host":%v,"method":%m,"#,
    r#""path":%U,"query":%q,"protocol":%H,"status":%s,"bytes":%B,"duration_us":%D,"#,
    r#""connection":"%X","referer":%{Referer}i,"user_agent":%{User-Agent}i,"#,
    r#""request_id":%L,"trace_id":%{trace}L}"#,
);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Pattern {
    pub(super) elements: Vec<Element>,
    /// What is copied from the heads. An [`Element::Field`] is an index into this.
    pub(super) fields: Vec<Field>,
    /// Whether fields are JSON values: quoted, or `null` where Tomcat has `-`.
    pub(super) json: bool,
    pub(super) has_connection_status: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Element {
    Literal(String),
    Field(usize),
    /// A field inside a JSON string, and so with no quotes of its own.
    Text(usize),
    /// A field that follows a `?` if it has a value, and is left out if not.
    Query(usize),
    Time(TimeOf, TimeElement),
    Status,
    Bytes,
    BytesOrDash,
    /// In units of this many nanoseconds.
    Duration(u64),
    FractionalSeconds,
    ConnectionStatus,
}

/// Whether a time is that of the request's start or end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TimeOf {
    Begin,
    End,
}

/// Milliseconds are an element of their own, so that the text of a `Calendar` holds for a second.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum TimeElement {
    /// A `strftime` format.
    Calendar(String),
    EpochSeconds,
    /// Three digits.
    Milliseconds,
}

/// A value that is copied when it becomes known.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Field {
    Request(RequestField),
    ClientAddress,
    ClientPort,
    User,
    ResponseHeader(HeaderName),
    MillisecondsToHead,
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
    Id,
    TraceId,
}

impl FromValue for Pattern {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        match text.trim().to_lowercase().as_str() {
            "common" => Ok(Self::common()),
            "combined" => Self::compile(COMBINED, false),
            "json" => Self::compile(JSON, true),
            word if !word.contains('%') => Err(ParseError::new(
                "is neither a known format nor a pattern with % codes",
                did_you_mean(word, &["common", "combined", "json"]),
            )),
            _ if text.contains(|character: char| character.is_control() && character != '\t') => {
                let problem = "has a line break or another control character";
                Err(ParseError::new(problem, "write the pattern on one line"))
            }
            // Patterns are pasted from server.xml.
            _ => Self::compile(&text.replace("&quot;", "\""), false),
        }
    }
}

/// The pattern of an extra member of the JSON format, compiled to give one JSON value.
pub(super) struct JsonValue(pub Pattern);

impl FromValue for JsonValue {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        use Element::{Bytes, Duration, Field, FractionalSeconds, Literal, Status, Text, Time};
        let mut value = Pattern::compile_part(text, true)?;
        if let [Field(_) | Status | Bytes | Duration(_) | FractionalSeconds] = value.elements[..] {
            return Ok(Self(value));
        }
        for element in &mut value.elements {
            match element {
                Field(index) => *element = Text(*index),
                Literal(text) | Time(_, TimeElement::Calendar(text)) => *text = escaped(text),
                _ => {}
            }
        }
        value.elements.insert(0, Literal("\"".into()));
        value.add_literal("\"");
        Ok(Self(value))
    }
}

fn escaped(text: &str) -> String {
    let mut escaped = Vec::new();
    escape::characters(&mut escaped, text.as_bytes());
    String::from_utf8_lossy(&escaped).into()
}

impl Pattern {
    /// Adds to the end of the JSON format's object. The error has the problem and its fix.
    pub(super) fn add_member(
        &mut self,
        name: &str,
        value: Self,
    ) -> Result<(), (String, &'static str)> {
        let key = format!("\"{}\":", escaped(name));
        if JSON.contains(&key) {
            return Err((format!("has `{name}`, which every line has already"), "rename it"));
        }
        let Some(Element::Literal(end)) = self.elements.last_mut().filter(|_| self.json) else {
            return Err(("needs the JSON format".into(), r#"set format = "json""#));
        };
        end.replace_range(end.len() - "}\n".len().., &format!(",{key}"));
        let first_field = self.fields.len();
        self.elements.extend(value.elements.into_iter().map(|element| match element {
            Element::Field(index) => Element::Field(first_field + index),
            Element::Text(index) => Element::Text(first_field + index),
            other => other,
        }));
        self.fields.extend(value.fields);
        self.has_connection_status |= value.has_connection_status;
        self.add_literal("}\n");
        Ok(())
    }

    pub(super) fn common() -> Self {
        Self::compile(COMMON, false).ok().expect("the common format is valid")
    }

    fn compile(text: &str, json: bool) -> Result<Self, ParseError> {
        let mut pattern = Self::compile_part(text, json)?;
        pattern.add_literal("\n");
        Ok(pattern)
    }

    fn compile_part(mut text: &str, json: bool) -> Result<Self, ParseError> {
        let mut pattern = Self { json, ..Self::default() };
        while let Some((literal, rest)) = text.split_once('%') {
            pattern.add_literal(literal);
            let unfinished =
                || ParseError::new("ends in the middle of a code", "finish it, or write %% for %");
            let (name, rest) = match rest.strip_prefix('{') {
                Some(braced) => braced.split_once('}').ok_or_else(unfinished)?,
                None => ("", rest),
            };
            let mut characters = rest.chars();
            pattern.add_code(characters.next().ok_or_else(unfinished)?, name)?;
            text = characters.as_str();
        }
        pattern.add_literal(text);
        Ok(pattern)
    }

    fn add_literal(&mut self, text: &str) {
        match self.elements.last_mut() {
            _ if text.is_empty() => {}
            Some(Element::Literal(last)) => last.push_str(text),
            _ => self.elements.push(Element::Literal(text.into())),
        }
    }

    fn add_code(&mut self, code: char, name: &str) -> Result<(), ParseError> {
        let written =
            if name.is_empty() { format!("%{code}") } else { format!("%{{{name}}}{code}") };
        let error = |why: &str, fix: &str| ParseError::new(format!("has `{written}`, {why}"), fix);
        let header = || {
            let fix = "name one in braces, as in %{User-Agent}i";
            HeaderName::try_from(name).map_err(|_| error("which names no header", fix))
        };
        match (code, name) {
            ('%', "") => self.add_literal("%"),
            ('l', "") => self.add_literal("-"),
            ('r', "") => self.add_request(RequestField::Line),
            ('m', "") => self.add_request(RequestField::Method),
            ('U', "") => self.add_request(RequestField::Path),
            ('q', "") if self.json => self.add_request(RequestField::Query),
            ('q', "") => {
                self.elements.push(Element::Query(self.fields.len()));
                self.fields.push(Field::Request(RequestField::Query));
            }
            ('H', "") => self.add_request(RequestField::Protocol),
            ('v', "") => self.add_request(RequestField::Host),
            ('i', _) => self.add_request(RequestField::Header(header()?)),
            ('c', name) if !name.is_empty() => self.add_request(RequestField::Cookie(name.into())),
            ('a', "peer") => self.add_request(RequestField::SocketPeer),
            ('A', "") => self.add_request(RequestField::LocalAddress),
            ('p', "" | "local") => self.add_request(RequestField::LocalPort),
            ('L', "") => self.add_request(RequestField::Id),
            ('L', "trace") => self.add_request(RequestField::TraceId),
            ('L', "c") => self.add_request(RequestField::ConnectionId),
            ('a', "" | "remote") | ('h', "") => self.add_field(Field::ClientAddress),
            ('p', "remote") => self.add_field(Field::ClientPort),
            ('u', "") => self.add_field(Field::User),
            ('o', _) => self.add_field(Field::ResponseHeader(header()?)),
            ('F', "") => self.add_field(Field::MillisecondsToHead),
            ('s', "") => self.elements.push(Element::Status),
            ('B', "") => self.elements.push(Element::Bytes),
            ('b', "") => self.elements.push(Element::BytesOrDash),
            ('T', "ns") => self.elements.push(Element::Duration(1)),
            ('T', "us") | ('D', "") => self.elements.push(Element::Duration(1_000)),
            ('T', "ms") => self.elements.push(Element::Duration(1_000_000)),
            ('T', "" | "s") => self.elements.push(Element::Duration(1_000_000_000)),
            ('T', "fracsec") => self.elements.push(Element::FractionalSeconds),
            ('X', "") => {
                self.has_connection_status = true;
                self.elements.push(Element::ConnectionStatus);
            }
            ('t', format) => {
                let (time_of, elements) = compile_time(format)?;
                self.elements
                    .extend(elements.into_iter().map(|element| Element::Time(time_of, element)));
            }
            ('I', "") => {
                let why = "which is not supported: the log does not see the handler's thread";
                return Err(error(why, "remove it; %{c}L tells connections apart"));
            }
            ('S', "") | ('s' | 'r', _) => {
                let why = "which is not supported: the log does not see sessions or attributes";
                let fix = "log a cookie with %{NAME}c, or a header of the reply with %{NAME}o";
                return Err(error(why, fix));
            }
            ('>', "") => return Err(error("which is Apache's code", "write %s for %>s")),
            _ => {
                let fix = "use %a %A %b %B %D %F %h %H %l %L %m %p %q %r %s %t %T %u %U %v %X %%, \
                           %{NAME}i, %{NAME}o, %{NAME}c or another code from docs/logs.md";
                return Err(error("which is not a known code", fix));
            }
        }
        Ok(())
    }

    fn add_request(&mut self, field: RequestField) {
        self.add_field(Field::Request(field));
    }

    fn add_field(&mut self, field: Field) {
        self.elements.push(Element::Field(self.fields.len()));
        self.fields.push(field);
    }
}

/// Compiles what is in the braces of `%{...}t`: a keyword, or a Java `SimpleDateFormat`.
fn compile_time(format: &str) -> Result<(TimeOf, Vec<TimeElement>), ParseError> {
    let (time_of, format) = match format.split_once(':').unwrap_or((format, "")) {
        ("begin", rest) => (TimeOf::Begin, rest),
        ("end", rest) => (TimeOf::End, rest),
        _ => (TimeOf::End, format),
    };
    let elements = match format {
        "" => vec![TimeElement::Calendar("[%d/%b/%Y:%H:%M:%S %z]".into())],
        "sec" => vec![TimeElement::EpochSeconds],
        "msec" => vec![TimeElement::EpochSeconds, TimeElement::Milliseconds],
        "msec_frac" => vec![TimeElement::Milliseconds],
        _ => translate_date_format(format)?,
    };
    Ok((time_of, elements))
}

fn translate_date_format(format: &str) -> Result<Vec<TimeElement>, ParseError> {
    let fix = "write a SimpleDateFormat, such as %{yyyy-MM-dd'T'HH:mm:ss.SSSXXX}t";
    let mut elements = Vec::new();
    let mut calendar = String::new();
    let mut quoted = false;
    let mut characters = format.chars().peekable();
    while let Some(character) = characters.next() {
        if character == '\'' && characters.next_if_eq(&'\'').is_none() {
            quoted = !quoted;
        } else if character == '%' && quoted {
            calendar.push_str("%%");
        } else if character == '%' {
            return Err(ParseError::new("has a time in strftime's codes", fix));
        } else if quoted || !character.is_ascii_alphabetic() {
            calendar.push(character);
        } else {
            let count = 1 + std::iter::from_fn(|| characters.next_if_eq(&character)).count();
            if (character, count) == ('S', 3) {
                elements.push(TimeElement::Calendar(std::mem::take(&mut calendar)));
                elements.push(TimeElement::Milliseconds);
                continue;
            }
            calendar.push_str(directive(character, count).ok_or_else(|| {
                let run = character.to_string().repeat(count);
                ParseError::new(format!("has `{run}` in a time, which is not supported"), fix)
            })?);
        }
    }
    if quoted {
        return Err(ParseError::new("has a time with an unclosed `'`", fix));
    }
    elements.push(TimeElement::Calendar(calendar));
    Ok(elements)
}

/// The `strftime` directive for `count` of `character` in a row.
fn directive(character: char, count: usize) -> Option<&'static str> {
    Some(match (character, count) {
        ('y', 2) => "%y",
        ('y', 1..=4) => "%Y",
        ('M', 1) => "%-m",
        ('M', 2) => "%m",
        ('M', 3) => "%b",
        ('M', _) => "%B",
        ('d', 1) => "%-d",
        ('d', 2) => "%d",
        ('E', 1..=3) => "%a",
        ('E', _) => "%A",
        ('a', _) => "%p",
        ('H', 1) => "%-H",
        ('H', 2) => "%H",
        ('h', 1) => "%-I",
        ('h', 2) => "%I",
        ('m', 1) => "%-M",
        ('m', 2) => "%M",
        ('s', 1) => "%-S",
        ('s', 2) => "%S",
        ('z', 1..=3) => "%Z",
        ('Z', _) | ('X', 2) => "%z",
        ('X', 3) => "%:z",
        _ => return None,
    })
}
