//! Argon2 password hashes, in the PHC string format.

use std::fmt;
use std::sync::Arc;

use argon2::{Algorithm, Argon2, Params, PasswordHasher, PasswordVerifier};

use crate::config::{FromValue, ParseError};

/// The most memory that a hash in the conf file may ask for, in KiB.
const MOST_MEMORY: u32 = 256 * 1024;

/// Hashes a password with Argon2id and a fresh salt, for the conf file.
pub fn hash_password(password: &str) -> String {
    let hash = Argon2::default().hash_password(password.as_bytes());
    hash.expect("the system has randomness, and the default costs are valid").to_string()
}

/// A well-formed Argon2 hash.
#[derive(Clone, PartialEq, Eq)]
pub struct PasswordHash(Arc<str>);

impl PasswordHash {
    /// Whether this is the hash of `password`. It takes tens of milliseconds.
    pub(super) fn verify(&self, password: &str) -> bool {
        Argon2::default().verify_password(password.as_bytes(), &*self.0).is_ok()
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordHash(..)")
    }
}

impl FromValue for PasswordHash {
    const IS_SECRET: bool = true;

    fn from_text(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let fix = "run `quaycat passwd` and paste the whole line that it prints (in a shell, \
                   inside single quotes)";
        let costs = argon2::PasswordHash::new(text)
            .ok()
            .filter(|hash| Algorithm::try_from(hash.algorithm.as_str()).is_ok())
            .filter(|hash| hash.salt.is_some() && hash.hash.is_some())
            .and_then(|hash| Params::try_from(&hash).ok());
        let problem = match costs {
            Some(costs) if costs.m_cost() <= MOST_MEMORY => return Ok(Self(text.into())),
            Some(_) => "needs more than 256 MiB for each check",
            None if text.starts_with("$argon2") => "is a damaged password hash",
            None => "is not an Argon2 password hash, and clear text is not accepted",
        };
        Err(ParseError::new(problem, fix))
    }
}
