//! Compiles what stands in the braces of `%{...}t`: a keyword, or a Java `SimpleDateFormat`.
//!
//! Milliseconds get their own element, so that the text of any other holds for a whole second.

use crate::config::ParseError;

/// Whether a time is that of the request's start or end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TimeOf {
    Begin,
    End,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum TimeElement {
    /// A `strftime` format.
    Calendar(String),
    EpochSeconds,
    /// Three digits.
    Milliseconds,
}

pub(super) fn compile(format: &str) -> Result<(TimeOf, Vec<TimeElement>), ParseError> {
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
        _ => translate(format)?,
    };
    Ok((time_of, elements))
}

fn translate(format: &str) -> Result<Vec<TimeElement>, ParseError> {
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
