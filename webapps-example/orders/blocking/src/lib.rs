//! An orders service on PostgreSQL, as blocking handlers. `../run blocking` serves it.

mod database;
#[path = "../../metrics.rs"]
mod metrics;
mod orders;
mod shipping;

use quaycat::{App, Context, Result, reply};

use database::Database;
use shipping::Job;

quaycat::export_app!(app);

fn app() -> App {
    App::new()
        .setup(start)
        .get("/", |_| Ok(reply::redirect("products")))
        .get("/products", orders::products)
        .post("/orders", orders::place)
        .get("/orders/{id}", orders::show)
}

fn start(app: App, context: &Context) -> Result<App> {
    let database = Database::open(context)?;
    let job = Job::start(database.pool.clone())?;
    Ok(app.state(database).on_stop(|_| job.stop()))
}
