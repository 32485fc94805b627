//! What is shipped: the conf file and the example apps.

use std::fs;

use crate::support::{Site, build_app, curl, eventually};
use crate::{FREE_PORTS, assert_no_complaints};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn a_first_start_with_the_shipped_conf_complains_of_nothing() {
    let site = Site::new("");
    let work = format!("--set=work={}", site.path("work").display());
    let mut server =
        site.start_command(site.quaycat().current_dir(CHECKOUT).arg(work).args(FREE_PORTS));
    assert!(server.get("/").text().contains("Welcome to Quaycat"));
    assert_no_complaints(&mut server);
}

#[test]
fn the_guestbook_keeps_its_entries_across_a_redeploy_and_a_kill() {
    let _turn = crate::turn_to_build();
    let site = Site::new("");
    let library = fs::read(build_app("webapps-example/guestbook", "guestbook")).unwrap();
    site.write("webapps/book/lib/book.so", &library).write("cat.gif", "GIF89a, a cat");
    let jar = site.path("jar").display().to_string();
    let browse = |arguments: &[&str]| curl(&[&["-fL", "-b", &jar, "-c", &jar], arguments].concat());
    let token = |page: String| {
        format!("token={}", &page.split_once(r#"name="token" value=""#).unwrap().1[..32])
    };

    let server = site.start();
    let signup = server.url("/book/signup");
    let home =
        browse(&["-dname=guest&password=salt+and+rope", "-d", &token(browse(&[&signup])), &signup]);
    // Other bytes make another library, with a SQLite of its own.
    site.write("webapps/book/lib/book.so", [library, vec![0]].concat());
    server.await_log("book has moved");
    let opened = || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().flatten();
        let files = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
        files.filter(|file| file.ends_with("guestbook.sqlite")).count()
    };
    eventually("the old version has closed the database", || opened() == 1);
    let picture = format!("-Fpicture=@{}", site.path("cat.gif").display());
    browse(&["-F", &token(home), "-Fmessage=Ahoy", &picture, &server.url("/book/entries")]);
    drop(server);

    let server = site.start();
    let home = browse(&[&server.url("/book/")]);
    assert!(home.contains("Ahoy"), "{home}");
    assert_eq!(server.get("/book/pictures/1").text(), "GIF89a, a cat");
}
