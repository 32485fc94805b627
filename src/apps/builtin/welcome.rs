//! The page that a server with no conf file shows, with the addresses that it really has.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::api::{App, reply};

/// The URL of each connector that listens on TCP, by name. A reload may change them.
pub type ConnectorUrls = Arc<Mutex<Vec<(String, String)>>>;

pub(super) fn app(urls: ConnectorUrls) -> App {
    App::new().get("/", move |_| {
        let urls = urls.lock();
        let find = |is_admin| urls.iter().find(|(name, _)| (name == "admin") == is_admin);
        let admin = find(true).map_or("The admin port, when it is open,".into(), |(_, url)| {
            format!(r#"The admin port, at <a href="{url}/">{url}</a>,"#)
        });
        let public = find(false).map_or("http://localhost", |(_, url)| url);
        let page = include_str!("welcome.html");
        Ok(reply::html(page.replace("{admin}", &admin).replace("{url}", public)))
    })
}
