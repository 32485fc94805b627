//! The reverse proxy.
//!
//! A request drives its upstream socket from its own task, so the usual one costs a write and a
//! read, and no task, channel, lock or new timer. It is sent a second time only if it is safe, has
//! no body, and met a pooled connection that closed without a byte of reply. To a private child, it
//! is sent again only if it has no body and the child died without reading it.

mod address;
mod body;
mod call;
mod connection;
mod failure;
mod framing;
mod hop;
mod paths;
mod pool;
mod reply_head;
mod request_head;
mod servers;
pub(super) mod settings;
mod tunnel;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::LocalBoxFuture;
use http::header::HOST;
use http::{Method, StatusCode};

use super::process::Supervisor;
use crate::api::{Error, Result};
use crate::exchange::{Exchange, InFlight, Response, Service, add_slash};
pub use address::Address;
use call::Call;
use connection::Connection;
use failure::Failure;
pub use framing::Framing;
pub use hop::HopHeaders;
use paths::Paths;
pub use reply_head::ReplyHead;
use request_head::RequestHead;
use servers::{Location, Servers};
use settings::{Prefix, Url};
pub use settings::{ProxyConfig, ProxyLimits};

/// A dying child's sockets close one by one, so a request may meet several that nobody will read.
const RESENDS_TO_CHILD: u8 = 3;

/// Sends requests to an app's upstreams.
pub struct Proxy(Arc<Upstreams>);

/// All that a proxy shares with the replies that it has open.
struct Upstreams {
    app: String,
    servers: Servers,
    limits: ProxyLimits,
    manner: Manner,
    open_requests: AtomicUsize,
}

/// How a request is presented to the upstream.
enum Manner {
    /// As by any reverse proxy.
    Public { preserve_host: bool, rewrite_replies: bool },
    /// As it came, but for what this function adds.
    Private(Box<dyn Fn(&mut Exchange) + Send + Sync>),
}

/// One open request's claim on the limit.
struct Seat(Arc<Upstreams>, InFlight);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.open_requests.fetch_sub(1, Relaxed);
    }
}

impl Proxy {
    /// A proxy to a child that trusts us. The target, `Host` and forwarding headers pass untouched.
    /// `introduce` runs once for each request, after the hop-by-hop headers are gone, and may add
    /// headers that say who the peer is. It must overwrite any such that the client sent.
    pub fn private(
        app: &str,
        supervisor: &Supervisor,
        limits: ProxyLimits,
        introduce: impl Fn(&mut Exchange) + Send + Sync + 'static,
    ) -> Self {
        let servers = Servers::new([(Location::Supervised(supervisor.watch()), None)]);
        Self::new(app, servers, limits, Manner::Private(Box::new(introduce)))
    }

    pub(super) fn to_servers(app: &str, urls: &[Url], settings: &ProxyConfig) -> Self {
        let each =
            urls.iter().map(|url| (Location::Fixed(url.address.clone()), url.prefix.clone()));
        Self::public(app, Servers::new(each), settings)
    }

    pub(super) fn to_program(
        app: &str,
        supervisor: &Supervisor,
        prefix: Option<Prefix>,
        settings: &ProxyConfig,
    ) -> Self {
        let servers = Servers::new([(Location::Supervised(supervisor.watch()), prefix)]);
        Self::public(app, servers, settings)
    }

    fn public(app: &str, servers: Servers, settings: &ProxyConfig) -> Self {
        let ProxyConfig { preserve_host, rewrite_replies, .. } = *settings;
        let manner = Manner::Public { preserve_host, rewrite_replies };
        Self::new(app, servers, settings.limits.clone(), manner)
    }

    fn new(app: &str, servers: Servers, limits: ProxyLimits, manner: Manner) -> Self {
        let open_requests = AtomicUsize::new(0);
        Self(Arc::new(Upstreams { app: app.into(), servers, limits, manner, open_requests }))
    }

    /// The proxy as a service, whose open requests each hold `in_flight`.
    pub fn service(&self, in_flight: InFlight) -> Box<dyn Service> {
        Box::new(ProxyService { upstreams: self.0.clone(), in_flight })
    }
}

struct ProxyService {
    upstreams: Arc<Upstreams>,
    in_flight: InFlight,
}

impl Service for ProxyService {
    fn call(&self, mut exchange: Box<Exchange>) -> LocalBoxFuture<'_, Result<Response>> {
        Box::pin(async move { self.forward(&mut exchange).await })
    }
}

impl ProxyService {
    async fn forward(&self, exchange: &mut Exchange) -> Result<Response> {
        let (upstreams, context_length) = (&self.upstreams, exchange.context_length);
        let seat = self.take_seat()?;
        let upgrade = hop::asked_upgrade(exchange);
        let is_public = matches!(upstreams.manner, Manner::Public { .. });
        if let Manner::Private(introduce) = &upstreams.manner {
            hop::set_aside(&mut exchange.head);
            introduce(exchange);
        } else {
            hop::strip(&mut exchange.head.headers);
        }
        let mut upload = exchange.body.take();
        let is_repeatable = upload.is_none() && exchange.head.method.is_safe();
        let mut resends = if is_public || upload.is_some() { 0 } else { RESENDS_TO_CHILD };
        let Exchange { head, path, peer, connection: link, .. } = exchange;
        let paths = match upstreams.manner {
            Manner::Public { .. } => Paths::new(path, head.uri.path(), context_length)?,
            Manner::Private(_) => Paths::unchanged(head.uri.path()),
        };
        let request = RequestHead { manner: &upstreams.manner, paths, peer, upgrade };

        let mut route =
            Route { index: upstreams.servers.choose(&upstreams.limits), tried: Vec::new() };
        let prefix = upstreams.servers.get(route.index).prefix();
        if matches!(head.method, Method::GET | Method::HEAD)
            && request.paths.hides_missing_slash(prefix)
        {
            return Ok(add_slash(head, path));
        }
        let mut pooled = pool::take(upstreams, route.index, is_repeatable);
        let (call, reply, host) = loop {
            let is_pooled = pooled.is_some();
            let mut connection = match pooled.take() {
                Some(connection) => connection,
                // Boxed, so that the usual request does not carry the room for this.
                None => Box::pin(upstreams.connect(&mut route)).await?,
            };
            let server = upstreams.servers.get(route.index);
            request.write(head, upload.as_deref(), server.prefix(), &mut connection);
            let mut call = Call::new(connection, upload.take(), upstreams.limits.reply_timeout);
            let host = head.headers.get(HOST).cloned();
            match ReplyHead::receive(
                &mut call,
                &head.method,
                &mut head.headers,
                request.upgrade.is_some(),
            )
            .await
            {
                Ok(reply) => break (call, reply, host),
                Err(Failure::Closed)
                    if is_public && is_pooled && is_repeatable && !call.has_heard() => {}
                // A child closes only by dying, perhaps of this very request if it read it.
                Err(Failure::Closed) if resends > 0 && call.is_unread() && !call.has_heard() => {
                    resends -= 1;
                }
                Err(failure) => return Err(server.blame(&upstreams.app, failure)),
            }
        };

        let server = upstreams.servers.get(route.index);
        server.has_answered(&upstreams.app);
        let mut headers = std::mem::take(&mut head.headers);
        if let Manner::Public { rewrite_replies: true, .. } = upstreams.manner {
            let origin = paths::Origin { host: host.as_ref(), secure: request.peer.secure };
            request.paths.rewrite(&mut headers, server.prefix(), call.authority(), &origin);
        }
        let status = reply.status;
        let mut reply = if status == StatusCode::SWITCHING_PROTOCOLS {
            link.upgrade(tunnel::open(call, &headers, seat));
            Response::default()
        } else {
            Response::new(body::relay(call, reply, &headers, seat, route.index))
        };
        *reply.status_mut() = status;
        *reply.headers_mut() = headers;
        Ok(reply)
    }

    fn take_seat(&self) -> Result<Seat> {
        let others = self.upstreams.open_requests.fetch_add(1, Relaxed);
        let seat = Seat(self.upstreams.clone(), self.in_flight.clone());
        let reason = "this app has too many requests open";
        let full = || Error::new(StatusCode::SERVICE_UNAVAILABLE, reason);
        (others < self.upstreams.limits.max_requests).then_some(seat).ok_or_else(full)
    }
}

/// One request's way through the servers.
struct Route {
    index: usize,
    /// Those that could not be reached.
    tried: Vec<usize>,
}

impl Upstreams {
    /// Connects to the route's server, or else to each of the others.
    async fn connect(&self, route: &mut Route) -> Result<Box<Connection>> {
        loop {
            let server = self.servers.get(route.index);
            let error = match server.connect(self.limits.connect_timeout).await {
                Ok(connection) => return Ok(connection),
                Err(failure) => server.blame(&self.app, failure),
            };
            route.tried.push(route.index);
            route.index = self.servers.choose_other(&route.tried).ok_or(error)?;
        }
    }
}
