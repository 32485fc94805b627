//! An app's `public/` folder, in front of its code if it has any.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use http::header::{CONTENT_TYPE, SET_COOKIE, VARY};

use super::PublicFolder;
use crate::api::{CleanPath, Result};
use crate::exchange::{Exchange, PublicFile, Response, Service, add_slash, not_found};

/// Serves the files that `code` has no route for, and those that it asks for.
pub struct FileService {
    pub files: Arc<PublicFolder>,
    pub code: Option<Box<dyn Service>>,
}

impl Service for FileService {
    fn call(&self, exchange: Box<Exchange>) -> LocalBoxFuture<'_, Result<Response>> {
        Box::pin(async move {
            let (head, path, within) = (&exchange.head, &exchange.path, exchange.path_in_app());
            if within.is_empty() {
                return Ok(add_slash(head, path));
            }
            if self.code.as_ref().is_none_or(|code| !code.has_route(within))
                && let Some(response) = self.files.serve(head, path, within).await
            {
                return Ok(response);
            }
            let Some(code) = &self.code else { return Ok(not_found()) };
            let context_path = path.as_str()[..exchange.context_length].to_owned();
            let mut response = code.call(exchange).await?;
            match response.extensions_mut().remove::<PublicFile>() {
                Some(file) => Box::pin(serve_for_handler(&self.files, &context_path, file)).await,
                None => Ok(response),
            }
        })
    }
}

/// Serves the file that a handler named, with the headers that it and its filters set.
async fn serve_for_handler(
    files: &PublicFolder,
    context_path: &str,
    file: PublicFile,
) -> Result<Response> {
    let PublicFile { path: within, request, overlay } = &file;
    // After a forward this is not the request's path. It is decoded, so it must not be again.
    let path = format!("{context_path}{within}").replace('%', "%25").replace(';', "%3B");
    let path = CleanPath::parse(&path)?;
    let is_read = matches!(request.method, http::Method::GET | http::Method::HEAD);
    let reply = match overlay.status {
        StatusCode::OK if is_read => files.serve(request, &path, within).await,
        status => files.serve_as(status, request, within).await,
    };
    let mut reply = reply.unwrap_or_else(not_found);
    for name in overlay.headers.keys() {
        if ![VARY, SET_COOKIE].contains(name)
            && (name != CONTENT_TYPE || reply.status() == overlay.status)
        {
            reply.headers_mut().remove(name);
        }
        for value in overlay.headers.get_all(name) {
            reply.headers_mut().append(name, value.clone());
        }
    }
    Ok(reply)
}
