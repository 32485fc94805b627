//! The async workload's own `Router` under `axum::serve`, which is what a Rust user would run instead.

use crate::Result;
use crate::hyper_peer::listen;

pub fn serve(port: u16) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        Ok(axum::serve(listen(port)?, quaycat::internal::async_routes("/bench")).await?)
    })
}
