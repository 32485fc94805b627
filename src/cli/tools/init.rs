//! `quaycat init`: the folders of a new instance. What is there already is kept.

use std::path::Path;

use super::hint::{quaycat, quoted};
use super::{Result, create};

const SHIPPED_CONF: &str = include_str!("../../../conf/server.toml");
const WELCOME_PAGE: &str = include_str!("../../../webapps-example/ROOT/public/index.html");

pub(super) fn run(folder: &Path) -> Result {
    let conf = folder.join("conf/server.toml");
    // Padded, so that the comment after it stays in its column.
    let own_conf = SHIPPED_CONF.replace(r#""../webapps-example""#, r#""../webapps"        "#);
    write_unless(&[&conf], &conf, &own_conf)?;
    let root = folder.join("webapps/ROOT");
    let page = root.join("public/index.html");
    write_unless(&[&root, &root.with_extension("zip")], &page, WELCOME_PAGE)?;
    println!("Next:\n  {} run --conf {}", quaycat(), quoted(&conf));
    Ok(())
}

fn write_unless(rivals: &[&Path], path: &Path, content: &str) -> Result {
    match rivals.iter().find(|rival| rival.symlink_metadata().is_ok()) {
        Some(rival) => println!("Kept {}, which was there already", rival.display()),
        None => {
            create(path, content)?;
            println!("Wrote {}", path.display());
        }
    }
    Ok(())
}
