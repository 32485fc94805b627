//! What proxies in front say about the client, believed only from listed networks.

mod forwarded;
mod networks;
mod protocol;
mod settings;

pub use networks::Networks;
pub use protocol::{BadProxyHeader, LONGEST_PROXY_HEADER, ProxyHeader, parse_header};
pub use settings::Settings;
