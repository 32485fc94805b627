//! From nothing to a deployed app.

use std::fs;
use std::process::Command;

use crate::support::{Site, curl, eventually, run};
use crate::{FREE_PORTS, assert_no_complaints, edit, quaycat, read, refusal, share_builds};

#[test]
fn init_new_pack_copy_and_curl_work_inside_another_workspace() {
    let site = Site::new("");
    site.write("Cargo.toml", "[workspace]\n");
    assert!(quaycat(&site, &["init", "my site"]).contains("run --conf 'my site/conf/server.toml'"));
    let start = ["run", "--conf=my site/conf/server.toml"];
    let mut server = site.start_command(site.quaycat().args(start).args(FREE_PORTS));
    assert!(curl(&["-f", &server.url("/")]).contains("Quaycat is running"));
    assert_eq!(server.get("/bench/hello").status, 404);
    assert!(server.banner().contains(&format!("-d10s {}\n", server.url("/"))));

    quaycat(&site, &["new", "hello"]);
    for manifest in ["hello/Cargo.toml", "hello/quaycat-api/Cargo.toml"] {
        assert!(!read(&site, manifest).contains(env!("CARGO_MANIFEST_DIR")));
    }
    assert!(read(&site, "hello/app.toml").contains(r#"library = "libhello_app.so""#));
    quaycat(&site, &["pack", "hello", "--output", "hello.zip"]);
    let names = ["app.toml", "lib/libhello_app.so", "public/style.css"];
    assert_eq!(crate::pack::names_in(&site, "hello.zip"), names);
    fs::copy(site.path("hello.zip"), site.path("my site/webapps/hello.zip")).unwrap();
    eventually("the app is served", || server.get("/hello/").status == 200);
    assert_eq!(curl(&["-f", &server.url("/hello/hello/you")]), "Hello, you!\n");
    assert_eq!(server.get("/hello/style.css").status, 200);

    edit(&site, "hello/src/lib.rs", "{name}!", "{name}?");
    quaycat(&site, &["pack", "hello", "--output", "my site/webapps"]);
    eventually("it is redeployed", || server.get("/hello/hello/you").text() == "Hello, you?\n");
    assert_no_complaints(&mut server);

    edit(&site, "hello/Cargo.toml", "cdylib", "rlib");
    assert!(refusal(&site, &["pack", "hello"]).contains(r#"crate-type = ["cdylib"]"#));
}

#[test]
fn a_new_app_of_any_name_passes_its_own_checks() {
    let _turn = crate::turn_to_build();
    let site = Site::new("");
    quaycat(&site, &["new", "2 Café#v1"]);
    let cargo = |arguments: &[&str]| {
        let mut cargo = Command::new(env!("CARGO"));
        run(share_builds(&mut cargo).current_dir(site.path("2 Café#v1")).args(arguments))
    };
    cargo(&["fmt", "--check"]);
    assert!(!read(&site, "2 Café#v1/quaycat-api/Cargo.toml").contains("allow"));
    assert!(!cargo(&["build", "--message-format=json"]).contains("compiler-message"), "a warning");
    assert!(cargo(&["test"]).contains("1 passed"));
    let tree = cargo(&["tree"]);
    assert!(tree.contains("quaycat") && !tree.contains("tokio") && !tree.contains("hyper"));
}

#[test]
fn nothing_is_overwritten() {
    let site = Site::new("");
    site.write("conf/server.toml", "# mine").write("webapps/ROOT.zip", "mine");
    quaycat(&site, &["init", "."]);
    assert_eq!(read(&site, "conf/server.toml"), "# mine");
    assert!(!site.path("webapps/ROOT").exists());

    site.write("shop/src/lib.rs", "// mine");
    assert!(refusal(&site, &["new", "shop"]).contains("shop/src/lib.rs exists already"));
    assert!(!site.path("shop/Cargo.toml").exists());
    assert!(refusal(&site, &["new", "shop", "--refresh"]).contains("no shop/quaycat-api"));
}

#[test]
fn a_refresh_replaces_the_api_and_nothing_else() {
    let site = Site::new("");
    quaycat(&site, &["new", "shop"]);
    site.write("shop/src/lib.rs", "// mine").write("shop/quaycat-api/src/lib.rs", "// old");
    site.write("shop/quaycat-api/src/api/gone.rs", "");
    quaycat(&site, &["new", "shop", "--refresh"]);
    assert_eq!(read(&site, "shop/src/lib.rs"), "// mine");
    assert_eq!(read(&site, "shop/quaycat-api/src/lib.rs"), include_str!("../../src/lib.rs"));
    assert!(!site.path("shop/quaycat-api/src/api/gone.rs").exists());
}
