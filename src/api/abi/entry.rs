//! The entry points of a native app, and the macro that exports them.
//!
//! Every one that can reach the app's own code runs inside [`Outcome::of`], which stops panics.

use std::ffi::{OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use http::Method;

use super::content;
use super::host::{self, Arriving, LentHead, Out, Services};
use super::{
    AppTable, Buffer, Call, ForeignLive, Growable, Handle, HostTable, Outcome, Payload, Preamble,
    Settings, Slice,
};
use crate::api::{App, BodyWriter, Content, Environment, Error, Instance, Request, RequestBody};
use crate::api::{IndexFiles, Response, fault};

/// Up to this size, copying a body costs less than handing it over.
const COPIED_UP_TO: usize = 2048;

/// Makes this library a native app, given a function that returns its [`App`](crate::App).
///
/// ```
/// use quaycat::{App, reply};
///
/// fn app() -> App {
///     App::new().get("/", |_| Ok(reply::text("Hello")))
/// }
///
/// quaycat::export_app!(app);
/// ```
///
/// The crate's type must be `cdylib`, and it must not set `panic = "abort"`.
#[macro_export]
macro_rules! export_app {
    ($app:expr) => {
        #[cfg(panic = "abort")]
        ::core::compile_error!(
            "a native app must unwind: with panic = \"abort\", one panic would end the whole server"
        );

        const _: () = {
            struct QuaycatExport;

            impl $crate::abi::Export for QuaycatExport {
                const APP: fn() -> $crate::App = $app;
            }

            #[unsafe(export_name = "quaycat_app")]
            extern "C" fn quaycat_entry() -> *const $crate::abi::AppTable {
                static TABLE: $crate::abi::AppTable = $crate::abi::app_table::<QuaycatExport>();
                &TABLE
            }
        };
    };
}

/// Names the app that a library exports.
pub trait Export {
    const APP: fn() -> App;
}

/// The table for one app.
pub const fn app_table<E: Export>() -> AppTable {
    AppTable {
        preamble: Preamble::of::<AppTable>(),
        start: start::<E>,
        has_route,
        handle,
        produce,
        stop: Some(stop),
    }
}

unsafe extern "C" fn start<E: Export>(
    host: *const Preamble,
    settings: *const Settings,
    services: Handle,
    instance: &mut Handle,
) -> Outcome {
    Outcome::of(|| {
        fault::install_panic_hook();
        // SAFETY: a table of any version starts with a preamble.
        let table = unsafe { Preamble::read(host, "the server", "the app") };
        let table = table.map_err(Error::internal)?;
        static HOST: std::sync::OnceLock<HostTable> = std::sync::OnceLock::new();
        let host = HOST.get_or_init(|| table);
        // SAFETY: the table gives the size of the settings, which are lent for this call.
        let environment =
            unsafe { environment(&Settings::read(settings, host.settings_size), host, services) };
        host::forward_logs(host, &environment.name);
        *instance = Handle::new(Exported { host, instance: E::APP().start(environment)? });
        Ok(())
    })
}

/// What the container's handle on an instance points to.
struct Exported {
    host: &'static HostTable,
    instance: Box<dyn Instance>,
}

/// # Safety
/// Everything that `settings` points to must be alive.
unsafe fn environment(
    settings: &Settings,
    host: &'static HostTable,
    handle: Handle,
) -> Environment {
    // SAFETY: the caller's promise, and `Settings` says which slices are UTF-8.
    unsafe {
        let welcome = std::slice::from_raw_parts(settings.welcome, settings.welcome_count).iter();
        let index_files = IndexFiles {
            welcome: welcome.map(|name| name.text().into()).collect(),
            fallback: settings.fallback.get().map(|_| settings.fallback.text().into()),
        };
        let services = Arc::new(Services { host, handle, index_files });
        let folder = |path: Slice| OsStr::from_bytes(path.bytes()).into();
        let params = std::slice::from_raw_parts(settings.params, settings.param_count).iter();
        Environment {
            name: settings.name.text().into(),
            context_path: settings.context_path.text().into(),
            params: params.map(|[name, value]| (name.text().into(), value.text().into())).collect(),
            root: folder(settings.root),
            data_dir: folder(settings.data_dir),
            temp_dir: folder(settings.temp_dir),
            sessions: services.clone(),
            public: Some(services),
        }
    }
}

unsafe extern "C" fn has_route(instance: *mut c_void, path: Slice) -> bool {
    // SAFETY: the container holds the handle that `start` made, and lends UTF-8 for this call.
    let (app, path) = unsafe { (&*instance.cast::<Exported>(), path.text()) };
    // If in doubt, the filters must get their say.
    fault::catch(|| Ok(app.instance.has_route(path))).unwrap_or(true)
}

unsafe extern "C" fn stop(instance: *mut c_void) -> Outcome {
    Outcome::of(|| {
        // SAFETY: the container holds the handle that `start` made.
        unsafe { &*instance.cast::<Exported>() }.instance.stop();
        Ok(())
    })
}

unsafe extern "C" fn handle(
    instance: *mut c_void,
    call: *const Call,
    whole: Buffer,
    arriving: Handle,
) -> Outcome {
    Outcome::of(|| {
        // SAFETY: the container holds the handle that `start` made.
        let Exported { host, instance } = unsafe { &*instance.cast::<Exported>() };
        // SAFETY: the host's table gives the size of what is lent for this call.
        let call = &unsafe { Call::read(call, host.call_size) };
        let body = match arriving.is_none() {
            true => whole.into_bytes().into(),
            false => RequestBody::streaming(Arriving { host, handle: arriving }),
        };
        let head = LentHead { host, call };
        let head = &raw const head;
        // SAFETY: all three last until this call returns. They are only called static inside
        // `request`, which lends them for no longer than itself and is shown below to end here.
        let (head, method, path): (&'static LentHead, _, &'static str) =
            unsafe { (&*head, call.method.bytes(), call.path.text()) };
        let method = Method::from_bytes(method)?;
        let mut request = Request::lent(head, method, path, call.context_length, body);
        let response = instance.handle(&mut request);
        if request.context_path().as_ptr() != path.as_ptr() {
            // The app has swapped the request for another, and could keep it past its loan.
            std::process::abort();
        }
        send(host, call, response?);
        Ok(())
    })
}

fn send(host: &'static HostTable, call: &Call, response: Response) {
    for (name, value) in response.headers() {
        // SAFETY: the reply is lent until `handle` returns, and the slices outlive this call.
        unsafe { (host.reply_header)(call.reply, Slice::new(name), Slice::new(value)) };
    }
    let status = response.status().as_u16();
    let finish = |kind, lent, given, object| {
        // SAFETY: as above.
        unsafe { (host.reply_body)(call.reply, status, Payload { kind, lent, given, object }) };
    };
    match response.into_body().into_content() {
        Content::Full(bytes) if bytes.len() <= COPIED_UP_TO => {
            finish(content::LENT, Slice::new(&bytes), Buffer::NONE, Handle::NONE);
        }
        Content::Full(bytes) => {
            finish(content::GIVEN, Slice::NONE, Buffer::new(bytes), Handle::NONE)
        }
        Content::Stream(writer) => {
            let pending = Pending { host, writer: Some(writer) };
            finish(content::STREAM, Slice::NONE, Buffer::NONE, Handle::new(pending));
        }
        Content::Public(path) => {
            finish(content::PUBLIC, Slice::new(&path), Buffer::NONE, Handle::NONE)
        }
        // SAFETY: the reply is lent until `handle` returns.
        Content::Live(live) => unsafe {
            (host.reply_live)(call.reply, status, ForeignLive::export(*live));
        },
    }
}

/// What the container's handle on a writer points to. The writer keeps its instance alive.
struct Pending {
    host: &'static HostTable,
    writer: Option<BodyWriter>,
}

unsafe extern "C" fn produce(writer: *mut c_void, out: *mut c_void) -> Outcome {
    // SAFETY: the container holds the only handle on what `send` made.
    let Pending { host, writer } = unsafe { &mut *writer.cast::<Pending>() };
    Outcome::of(|| writer.take().map_or(Ok(()), |produce| produce(&mut Out { host, out })))
}
