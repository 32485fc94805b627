//! Sends a request to another path of the same app: forward, include and redirect.

use std::io::{self, Write};
use std::mem::replace;
use std::sync::Arc;

use http::Method;

use super::{CleanPath, Content, Error, Request, Response, Result, fault, path, reply};

/// How deep forwards and includes may nest. It stops a loop long before the stack runs out.
const MAX_DEPTH: usize = 16;

/// A forward or an include that is under way.
pub(super) struct Dispatch {
    pub is_include: bool,
    pub path: CleanPath,
    pub query: String,
}

impl Request {
    /// Has another path of the app, a route or a file, answer this request.
    ///
    /// `target` is written as in a URL. Its query, if any, goes before the request's own.
    pub fn forward(&mut self, target: &str) -> Result<Response> {
        self.dispatch(target, false)
    }

    /// Gives the text that a `GET` of another path of the app, a route or a file, answers with.
    ///
    /// The target still sees this request's [`path`](Self::path). The headers and cookies that it
    /// sets are ignored. Any answer but a success is a 500.
    pub fn include(&mut self, target: &str) -> Result<String> {
        let pending = self.reply_headers.get_mut().len();
        let text = self.as_get(|request| {
            let response = request.dispatch(target, true)?;
            request.text_of(response)
        });
        self.reply_headers.get_mut().truncate(pending);
        text.map_err(|error| Error::internal(format!("cannot include {target}: {error}")))
    }

    /// The target of the include that is being answered, if one is.
    pub fn included_path(&self) -> Option<&str> {
        Some(self.dispatches.last().filter(|dispatch| dispatch.is_include)?.path.as_str())
    }

    /// A 303 to a path of this app, such as `/cart?added=1`. It can never lead to another host.
    pub fn redirect(&self, target: &str) -> Response {
        let context = path::encode(self.context_path());
        reply::redirect(&format!("{context}/{}", target.trim_start_matches('/')))
    }

    /// The path that the router is to match.
    pub(super) fn target_path(&self) -> &str {
        self.dispatches.last().map_or_else(|| self.original_path(), |last| last.path.as_str())
    }

    /// Runs app code that sees the request as a `GET`.
    pub(super) fn as_get<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let method = replace(&mut self.method, Method::GET);
        let result = fault::catch(|| run(self));
        self.method = method;
        result
    }

    fn dispatch(&mut self, target: &str, is_include: bool) -> Result<Response> {
        if self.dispatches.len() == MAX_DEPTH {
            let cause = format!("forwards and includes are nested {MAX_DEPTH} deep at {target}");
            return Err(Error::internal(cause));
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let path = CleanPath::parse(path)
            .map_err(|error| Error::internal(format!("cannot go to {target}: {error}")))?;
        let app = Arc::clone(self.running());
        let outer = (self.route, self.servlet_length);
        self.dispatches.push(Dispatch { is_include, path, query: query.to_owned() });
        let result = fault::catch(|| app.dispatch(self));
        self.dispatches.pop();
        (self.route, self.servlet_length) = outer;
        result
    }

    fn text_of(&self, response: Response) -> Result<String> {
        if !response.status().is_success() {
            return Err(Error::from_status(response.status()));
        }
        let mut text = Capped { bytes: Vec::new(), limit: self.limits().memory };
        match response.into_body().into_content() {
            Content::Full(bytes) => text.write_all(&bytes)?,
            Content::Stream(produce) => produce(&mut text)?,
            Content::Public(path) => {
                let public = self.context().environment.public.as_ref();
                io::copy(&mut public.ok_or_else(Error::not_found)?.open(&path)?, &mut text)?;
            }
            Content::Live(_) => return Err(Error::internal("an event stream has no end")),
        }
        Ok(String::from_utf8(text.bytes)?.trim_start_matches('\u{feff}').to_owned())
    }
}

struct Capped {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() > self.limit - self.bytes.len() {
            return Err(io::Error::other(format!("it is over the limit of {} bytes", self.limit)));
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
