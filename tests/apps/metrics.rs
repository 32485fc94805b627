//! The metrics of both probes. Each function does what a file in the folder `orders` tells it to.

use std::time::Duration;
use std::{fs, thread};

use quaycat::{Context, Error, Result};

pub fn publish(context: &Context) -> Result<()> {
    let Some(folder) = context.param("orders").map(str::to_owned) else { return Ok(()) };
    context.gauge("fixed", "Two lines:\n\\ \"this\".", &[])?.set(2.5);
    for name in ["first", "second"] {
        let folder = folder.clone();
        let read = move || obey(&folder, name).map_or(f64::NAN, |()| 7.0);
        context.gauge_fn("read", "From a function.", &[("by", name)], read)?;
    }
    context.readiness_check("store", move || obey(&folder, "store"))
}

pub fn count_item(context: &Context, name: &str) -> Result<()> {
    context.counter("items_total", "Items asked for.", &[("name", name)])?.increment();
    Ok(())
}

/// Whether it is to hang. It fails or panics if it is to.
pub fn order(folder: &str, name: &str) -> Result<bool> {
    match &*fs::read_to_string(format!("{folder}/{name}")).unwrap_or_default() {
        "fail" => Err(Error::internal("the probe was asked to")),
        "panic" => panic!("the probe was asked to"),
        order => Ok(order == "hang"),
    }
}

fn obey(folder: &str, name: &str) -> Result<()> {
    while order(folder, name)? {
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
