//! Users, their hashed passwords, and the checking of what a client presents.

mod attempts;
mod authenticator;
mod basic;
mod hashers;
mod password;
mod recent;
mod users;

pub use authenticator::{Authenticator, Denial};
pub use basic::{Credentials, basic_challenge};
pub use password::{PasswordHash, hash_password};
pub(crate) use recent::{Client, Recent};
pub use users::{Account, Users};

/// Bytes that nobody can guess.
pub(crate) fn secret() -> [u8; 32] {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has randomness");
    bytes
}
