//! Who sent a request.

use std::net::SocketAddr;
use std::sync::Arc;

/// Who sent a request, after trusted proxies have had their say.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    /// The client's address. A Unix socket has none.
    pub address: Option<SocketAddr>,
    /// Whether the client used TLS.
    pub secure: bool,
    /// The verified client certificate, as DER.
    pub certificate: Option<Arc<[u8]>>,
    /// Who logged in through a login filter of the server's conf.
    pub user: Option<Arc<User>>,
}

/// Someone who has logged in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// The login name.
    pub name: String,
    /// The roles that the conf gives this user.
    pub roles: Vec<String>,
}
