//! Finds the app for a request, and takes the request through the conf's filters to it.
//!
//! The table of hosts and apps is immutable. A deploy or reload builds a new one and swaps it in,
//! and a request keeps only the app that it was given.

pub mod auth;
pub mod filters;
mod mount;
mod table;

use std::sync::Arc;

use arc_swap::ArcSwap;

pub use mount::{Mount, Unavailable};
pub use table::{Host, RoutingTable};

use crate::apps::files::NoFallback;
use crate::exchange::{Exchange, Response, not_found};
use crate::routing::filters::Filters;
use crate::telemetry::RequestRecord;

/// Routes requests by the table in force.
#[derive(Default)]
pub struct Mapper {
    table: ArcSwap<RoutingTable>,
}

impl Mapper {
    /// Routes new requests by `table`.
    pub fn publish(&self, table: RoutingTable) {
        self.table.store(Arc::new(table));
    }

    /// Answers a request, on its I/O thread.
    pub async fn dispatch(&self, exchange: Box<Exchange>, record: &mut RequestRecord) -> Response {
        let table = self.table.load();
        if let Some(filters) = table.filters.clone() {
            drop(table);
            return Box::pin(self.dispatch_filtered(&filters, exchange, record)).await;
        }
        let mount = table.find(&exchange);
        drop(table);
        match mount {
            Some(mount) => {
                record.set_app(&mount.counters);
                mount.serve(exchange).await
            }
            None => not_found(),
        }
    }

    async fn dispatch_filtered(
        &self,
        filters: &Filters,
        mut exchange: Box<Exchange>,
        record: &mut RequestRecord,
    ) -> Response {
        if let Some(redirect) = filters.rewrite(&mut exchange) {
            return redirect;
        }
        let mount = self.table.load().find(&exchange);
        if let Some(mount) = &mount {
            record.set_app(&mount.counters);
        }
        let app = mount.as_ref().map(|mount| (&*mount.name, mount.context_path.len()));
        let files = mount.as_ref().map(|mount| &mount.index_files);
        let welcome = files.map_or(&[][..], |files| &files.welcome);
        let (refusal, decoration) = filters.admit(&mut exchange, app, welcome).await;
        if let Some(page) = files.and_then(|files| files.fallback.as_deref())
            && filters.withholds(page, &exchange, app, welcome)
        {
            exchange.head.extensions.insert(NoFallback);
        }
        record.set_peer(&exchange.peer);
        let mut reply = match (refusal, mount) {
            (Some(reply), _) => reply,
            (None, Some(mount)) => mount.serve(exchange).await,
            (None, None) => not_found(),
        };
        decoration.apply(&mut reply);
        reply
    }
}
