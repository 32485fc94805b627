//! The names and values of a query or a form.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::DeserializeOwned;

use super::{Error, Result};

/// The decoded fields of a query or a form, in the order sent. Bad UTF-8 becomes U+FFFD.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub(super) fn decode<'a>(encoded: impl IntoIterator<Item = &'a [u8]>, most: usize) -> Self {
        let pairs = encoded.into_iter().flat_map(|text| form_urlencoded::parse(text).into_owned());
        Self(pairs.take(most).collect())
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
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// How many fields there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
