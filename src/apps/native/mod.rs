//! Opens a native app's library, and presents it as an [`Instance`].

#![allow(unsafe_code)]

mod callbacks;
mod elf;
mod library;
mod threads;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use callbacks::{HOST, Reply};
pub use elf::check as check_elf;
use library::Library;
pub use library::{Activity, MAX_LIBRARIES, activity_of, has_room};

use crate::api::abi::{Buffer, HTTP_VERSIONS, Handle, RawEnvironment, RawRequest, Slice};
use crate::api::{Environment, Handler, Instance, Request, RequestMeta, Response, Result};
use crate::apps::AppSpec;

/// Loads a library and starts its app. It blocks. The error's kind is `ResourceBusy` if the app could
/// start in another process: this one is full, or runs another build and `may_overlap` is not set.
///
/// The file may be overwritten or removed as soon as this returns, unless it is a private copy.
pub fn load(
    file: &Path,
    environment: Environment,
    spec: &AppSpec,
) -> io::Result<Box<dyn Instance>> {
    let (library, token) = library::open(file, &environment, spec).map_err(|error| {
        let name = file.file_name().unwrap_or_default().display();
        io::Error::new(error.kind(), format!("cannot load {name}: {error}"))
    })?;
    let folder = |path: &Path| Slice::new(path.as_os_str().as_bytes());
    let params = environment.params.iter();
    let params: Vec<_> = params.map(|(name, value)| [name, value].map(Slice::new)).collect();
    let welcome: Vec<_> = environment.index_files.welcome.iter().map(Slice::new).collect();
    let raw = RawEnvironment {
        name: Slice::new(&environment.name),
        context_path: Slice::new(&environment.context_path),
        root: folder(&environment.root),
        data_dir: folder(&environment.data_dir),
        temp_dir: folder(&environment.temp_dir),
        params: params.as_ptr(),
        param_count: params.len(),
        welcome: welcome.as_ptr(),
        welcome_count: welcome.len(),
        fallback: Slice::optional(environment.index_files.fallback.as_ref()),
    };
    let (services, mut instance) = (Handle::new(environment.clone()), Handle::NONE);
    // SAFETY: the table is static, and all that `raw` points to outlives the call.
    unsafe { (library.table.start)((&raw const HOST).cast(), &raw, services, &mut instance) }
        .into_result()
        .map_err(|error| io::Error::other(error.to_string()))?;
    Ok(Box::new(NativeApp { library, instance, _token: token }))
}

struct NativeApp {
    library: &'static Library,
    /// Releasing it stops the app, once the app's own writers are gone too.
    instance: Handle,
    /// Last, so that the library counts as running until the stop hooks have returned.
    _token: Arc<()>,
}

impl Instance for NativeApp {
    fn has_route(&self, path: &str) -> bool {
        // SAFETY: `self` holds the instance, and the path outlives the call.
        unsafe { (self.library.table.has_route)(self.instance.pointer(), Slice::new(path)) }
    }

    fn stop(&self) {
        if let Some(stop) = self.library.table.stop {
            // SAFETY: `self` holds the instance. The app has logged any failure.
            let _ = unsafe { stop(self.instance.pointer()) };
        }
    }
}

impl Handler for NativeApp {
    fn handle(&self, request: &mut Request) -> Result<Response> {
        let mut body = request.take_body();
        let (whole, streaming) = if body.is_complete() {
            (body.next_piece()?.map_or(Buffer::NONE, Buffer::new), Handle::NONE)
        } else {
            (Buffer::NONE, Handle::new(body))
        };
        let request = &*request;
        let mut reply = Reply { library: self.library, response: Ok(Response::default()) };
        let version = HTTP_VERSIONS.iter().position(|&known| known == request.version());
        // Every request needs these two. The app fetches all of the struct when it wants more.
        let RequestMeta { path, context_length, peer: _ } = request.head.meta();
        let raw = RawRequest {
            request: (&raw const request).cast_mut().cast(),
            reply: (&raw mut reply).cast(),
            method: Slice::new(request.method().as_str()),
            context_length: *context_length,
            path: Slice::new(path.as_str()),
            query: Slice::optional(request.query_string()),
            version: version.unwrap_or(0) as u8,
        };
        // SAFETY: `self` holds the instance. All that `raw` points to outlives the call, and is
        // left alone until it returns.
        unsafe { (self.library.table.handle)(self.instance.pointer(), &raw, whole, streaming) }
            .into_result()?;
        reply.response
    }
}
