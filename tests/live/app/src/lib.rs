//! `routes.rs` as a native app.

mod routes;

quaycat::export_app!(routes::app);
