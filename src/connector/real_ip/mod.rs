//! What proxies in front say about the client, believed only from listed networks.

mod forwarded;
mod protocol;
mod settings;

pub use protocol::{LONGEST_PROXY_HEADER, ProxyHeader, parse_header};
pub use settings::RealIpConfig;
