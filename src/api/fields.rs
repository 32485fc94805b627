//! The names and values of a query or a form.

use std::fmt::{self, Debug, Display};
use std::ops::Range;
use std::str::FromStr;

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
        let mut fields = Self::default();
        for (name, value) in encoded.into_iter().flat_map(form_urlencoded::parse).take(most) {
            let spans = [name, value].map(|part| {
                let start = fields.text.len();
                fields.text.push_str(&part);
                start..fields.text.len()
            });
            fields.spans.push(spans);
        }
        fields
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
