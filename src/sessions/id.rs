//! A session's id: 128 bits from the kernel's generator, written as 32 lower-case hex digits.

use std::fmt;

use crate::api::{Error, Result};

/// How many parts a map of ids is split into, each with its own lock.
pub(super) const SHARDS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Id(pub(super) u128);

impl Id {
    pub(super) fn random() -> Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(|error| Error::internal(error.to_string()))?;
        Ok(Self(u128::from_le_bytes(bytes)))
    }

    /// Accepts only the form that is handed out, so no other text of a client's reaches a store.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let is_hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        u128::from_str_radix(text, 16).ok().filter(|_| is_hex && text.len() == 32).map(Self)
    }

    pub(super) fn shard(self) -> usize {
        self.0 as usize % SHARDS
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
