//! A started native app, called through its table.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::callbacks::{Draft, HOST};
use super::library::Library;
use crate::api::abi::{Buffer, Call, HTTP_VERSIONS, Handle, Settings, Slice};
use crate::api::{Body, Environment, Handler, Instance, Request, Response, Result};

pub(super) struct NativeApp {
    library: &'static Library,
    /// Releasing it stops the app, once the app's own writers are gone too.
    instance: Handle,
}

impl NativeApp {
    pub fn start(library: &'static Library, environment: Environment) -> Result<Self> {
        let folder = |path: &Path| Slice::new(path.as_os_str().as_bytes());
        let params = environment.params.iter();
        let params: Vec<_> = params.map(|(name, value)| [name, value].map(Slice::new)).collect();
        let public = environment.public.as_ref();
        let index_files = public.map(|public| public.index_files()).unwrap_or_default();
        let welcome: Vec<_> = index_files.welcome.iter().map(Slice::new).collect();
        let settings = Settings {
            name: Slice::new(&environment.name),
            context_path: Slice::new(&environment.context_path),
            root: folder(&environment.root),
            data_dir: folder(&environment.data_dir),
            temp_dir: folder(&environment.temp_dir),
            params: params.as_ptr(),
            param_count: params.len(),
            welcome: welcome.as_ptr(),
            welcome_count: welcome.len(),
            fallback: Slice::optional(index_files.fallback.as_ref()),
        };
        let (services, mut instance) = (Handle::new(environment.clone()), Handle::NONE);
        // SAFETY: the table is static, and all that `settings` points to outlives the call.
        unsafe {
            (library.table.start)((&raw const HOST).cast(), &settings, services, &mut instance)
        }
        .into_result()?;
        Ok(Self { library, instance })
    }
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
        let (whole, arriving) = match body.is_complete() {
            true => (body.next_piece()?.map_or(Buffer::NONE, Buffer::new), Handle::NONE),
            false => (Buffer::NONE, Handle::new(body)),
        };
        let request = &*request;
        let mut draft = Draft::new(self.library);
        let version = HTTP_VERSIONS.iter().position(|&known| known == request.version());
        let call = Call {
            request: std::ptr::from_ref(request).cast_mut().cast(),
            reply: (&raw mut draft).cast(),
            method: Slice::new(request.method().as_str()),
            context_length: request.context_path().len(),
            path: Slice::new(request.full_path()),
            query: Slice::optional(request.query_string()),
            version: version.unwrap_or(0) as u8,
        };
        // SAFETY: `self` holds the instance. All that `call` points to outlives the call, and is
        // left alone until it returns.
        unsafe { (self.library.table.handle)(self.instance.pointer(), &call, whole, arriving) }
            .into_result()?;
        draft.finish()
    }
}

/// A body that the app's writer writes. On the app's side, the writer holds its instance.
pub(super) fn stream(library: &'static Library, writer: Handle) -> Body {
    Body::stream(move |mut out| {
        let out: *mut &mut dyn Write = &raw mut out;
        // SAFETY: this closure owns the writer and runs once, and `out` outlives the call.
        unsafe { (library.table.produce)(writer.pointer(), out.cast()) }.into_result()
    })
}
