//! What the first release made goes on working: its apps, zips, sessions and conf files.
//!
//! `v1/` holds what that release wrote. Never make any of it anew with a later one.
//!
//! | File | Is |
//! |---|---|
//! | `app.rs` | An app written against its API |
//! | `package.zip` | The rest of that app's package, with the API that `quaycat new` wrote into it |
//! | `shop.zip` | What `quaycat pack` made of the app, less the library |
//! | `sessions.redb.zst` | Its embedded store with one session, which expires in the year 2195 |
//! | `shipped.toml`, `every-key.toml` | Its `conf/server.toml`, and a conf with every key of its docs |

mod app;
mod conf;
mod links;
mod memcheck;
mod rig;
mod sessions;
#[path = "../support/mod.rs"]
pub mod support;
