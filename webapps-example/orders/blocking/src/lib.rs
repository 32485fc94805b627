//! An orders service on PostgreSQL, as blocking handlers. `../run blocking` serves it.

mod database;
mod orders;
mod shipping;

use quaycat::{App, Context, Error, Result, reply};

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
    let url = context.param("database_url");
    let pool = database::open(url.ok_or(Error::internal("set the parameter `database_url`"))?)?;
    let job = Job::start(pool.clone())?;
    Ok(app.state(pool).on_stop(|_| job.stop()))
}
