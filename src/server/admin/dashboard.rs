//! The dashboard's files. They are fixed text: all that the page shows comes from `/status`.

use crate::api::{App, ResponseExt, reply};

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("dashboard/index.html")),
    ("/dashboard/style.css", "text/css; charset=utf-8", include_str!("dashboard/style.css")),
    ("/dashboard/icon.svg", "image/svg+xml", include_str!("dashboard/icon.svg")),
    ("/dashboard/main.js", SCRIPT, include_str!("dashboard/main.js")),
    ("/dashboard/figures.js", SCRIPT, include_str!("dashboard/figures.js")),
    ("/dashboard/plot.js", SCRIPT, include_str!("dashboard/plot.js")),
    ("/dashboard/tables.js", SCRIPT, include_str!("dashboard/tables.js")),
    ("/dashboard/text.js", SCRIPT, include_str!("dashboard/text.js")),
];

pub(super) fn add_to(app: App) -> App {
    FILES.into_iter().fold(app, |app, (path, media_type, text)| {
        app.get(path, move |_| reply::text(text).with_header("content-type", media_type))
    })
}
