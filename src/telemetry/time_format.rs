//! Compiles what stands in the braces of `%{...}t`: a keyword, or a Java `SimpleDateFormat`.
//!
//! Milliseconds become a piece of their own, so that every other piece holds for a whole second.

use crate::config::ParseError;

/// Which end of the request a time tells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Moment {
    Begin,
    End,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum TimePiece {
    /// A `strftime` format.
    Calendar(String),
    EpochSeconds,
    /// Three digits.
    Milliseconds,
}

pub(super) fn compile(format: &str) -> Result<(Moment, Vec<TimePiece>), ParseError> {
    let (moment, format) = match format.split_once(':').unwrap_or((format, "")) {
        ("begin", rest) => (Moment::Begin, rest),
        ("end", rest) => (Moment::End, rest),
        _ => (Moment::End, format),
    };
    let pieces = match format {
        "" => vec![TimePiece::Calendar("[%d/%b/%Y:%H:%M:%S %z]".into())],
        "sec" => vec![TimePiece::EpochSeconds],
        "msec" => vec![TimePiece::EpochSeconds, TimePiece::Milliseconds],
        "msec_frac" => vec![TimePiece::Milliseconds],
        _ => translate(format)?,
    };
    Ok((moment, pieces))
}

fn translate(format: &str) -> Result<Vec<TimePiece>, ParseError> {
    let fix = "write a SimpleDateFormat, such as %{yyyy-MM-dd'T'HH:mm:ss.SSSXXX}t";
    let mut pieces = Vec::new();
    let mut calendar = String::new();
    let mut quoted = false;
    let mut letters = format.chars().peekable();
    while let Some(letter) = letters.next() {
        if letter == '\'' && letters.next_if_eq(&'\'').is_none() {
            quoted = !quoted;
        } else if letter == '%' && quoted {
            calendar.push_str("%%");
        } else if letter == '%' {
            return Err(ParseError::new("has a time in strftime's codes", fix));
        } else if quoted || !letter.is_ascii_alphabetic() {
            calendar.push(letter);
        } else {
            let count = 1 + std::iter::from_fn(|| letters.next_if_eq(&letter)).count();
            if (letter, count) == ('S', 3) {
                pieces.push(TimePiece::Calendar(std::mem::take(&mut calendar)));
                pieces.push(TimePiece::Milliseconds);
                continue;
            }
            calendar.push_str(directive(letter, count).ok_or_else(|| {
                let run = letter.to_string().repeat(count);
                ParseError::new(format!("has `{run}` in a time, which is not supported"), fix)
            })?);
        }
    }
    if quoted {
        return Err(ParseError::new("has a time with an unclosed `'`", fix));
    }
    pieces.push(TimePiece::Calendar(calendar));
    Ok(pieces)
}

/// The `strftime` directive for `count` of `letter` in a row.
fn directive(letter: char, count: usize) -> Option<&'static str> {
    Some(match (letter, count) {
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
