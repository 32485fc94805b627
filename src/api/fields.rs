//! The names and values of a query or a form.

use std::fmt::{self, Debug, Display};
use std::ops::Range;
use std::str::FromStr;

use percent_encoding::percent_decode;
use serde::de::DeserializeOwned;

use super::{Error, Result};

/// The decoded fields of a query or a form, in the order sent. Bad UTF-8 becomes U+FFFD.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Fields {
    /// Every name and value, end to end, so that a form costs no allocation for each.
    text: String,
    spans: Vec<[Range<usize>; 2]>,
}

impl Fields {
    pub(super) fn decode<'a>(encoded: impl IntoIterator<Item = &'a [u8]>, most: usize) -> Self {
        let (mut fields, mut scratch) = (Self::default(), Vec::new());
        for encoded in encoded {
            fields.text.reserve(encoded.len());
            let pairs = encoded.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty());
            for pair in pairs.take(most - fields.len()) {
                let mut halves = pair.splitn(2, |&byte| byte == b'=');
                let spans =
                    [(); 2].map(|()| fields.push(halves.next().unwrap_or_default(), &mut scratch));
                fields.spans.push(spans);
            }
        }
        fields
    }

    fn push(&mut self, encoded: &[u8], scratch: &mut Vec<u8>) -> Range<usize> {
        scratch.clear();
        scratch.reserve(encoded.len() + 1);
        for word in encoded.split(|&byte| byte == b'+') {
            scratch.extend(percent_decode(word));
            scratch.push(b' ');
        }
        scratch.pop();
        let start = self.text.len();
        self.text.push_str(&String::from_utf8_lossy(scratch));
        start..self.text.len()
    }

    /// The first value of this name.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    /// Every value of this name.
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.iter().filter(move |(other, _)| *other == name).map(|(_, value)| value)
    }

    /// The first value of this name. A 400 if there is none.
    pub fn require(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| Error::bad_request(format!("`{name}` is missing")))
    }

    /// The first value of this name, parsed. A 400 if there is none or it does not parse.
    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.require(name)?
            .parse()
            .map_err(|error| Error::bad_request(format!("`{name}`: {error}")))
    }

    /// The fields as a struct, from the first value of each name. A 400 if they do not fit it.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T> {
        let mut seen = std::collections::HashSet::new();
        let mut encoded = form_urlencoded::Serializer::new(String::new());
        encoded.extend_pairs(self.iter().filter(|(name, _)| seen.insert(*name)));
        serde_urlencoded::from_str(&encoded.finish())
            .map_err(|error| Error::bad_request(error.to_string()))
    }

    /// Every name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.spans.iter().cloned().map(|[name, value]| (&self.text[name], &self.text[value]))
    }

    /// How many fields there are.
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }
}

impl Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_decodes_as_the_url_standard_says() {
        let atoms = ["&", "=", "+", "%", "%2B", "%26", "%3d", "%C3", "%A9", "%ff", "a", "7", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let length = random.usize(..12);
            let text: String = (0..length).map(|_| atoms[random.usize(..atoms.len())]).collect();
            let most = random.usize(..5);
            let wanted: Vec<_> = form_urlencoded::parse(text.as_bytes()).take(most).collect();
            let wanted = wanted.iter().map(|(name, value)| (&**name, &**value));
            assert!(Fields::decode([text.as_bytes()], most).iter().eq(wanted), "{text}");
        }
    }
}
