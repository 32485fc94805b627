//! From nothing to a deployed app.

use std::fs;
use std::process::Command;

use object::Object;
use object::read::elf::ElfFile64;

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
    edit(&site, "hello/Cargo.toml", r#"debug = "limited""#, "strip = true");
    quaycat(&site, &["pack", "hello", "--output", "my site/webapps"]);
    let zip = fs::File::open(site.path("my site/webapps/hello.zip")).unwrap();
    let (mut zip, mut library) = (zip::ZipArchive::new(zip).unwrap(), Vec::new());
    std::io::copy(&mut zip.by_name(names[1]).unwrap(), &mut library).unwrap();
    let library = ElfFile64::<object::Endianness>::parse(&*library).unwrap();
    assert!([".symtab", ".debug_line"].iter().all(|it| library.section_by_name(it).is_some()));
    eventually("it is redeployed", || server.get("/hello/hello/you").text() == "Hello, you?\n");
    assert_no_complaints(&mut server);

    edit(&site, "hello/Cargo.toml", "cdylib", "rlib");
    assert!(refusal(&site, &["pack", "hello"]).contains(r#"crate-type = ["cdylib"]"#));
}

#[track_caller]
fn cargo(site: &Site, app: &str, arguments: &[&str]) -> String {
    run(share_builds(&mut Command::new(env!("CARGO"))).current_dir(site.path(app)).args(arguments))
}

#[track_caller]
fn assert_passes_its_own_checks(site: &Site, app: &str) {
    cargo(site, app, &["fmt", "--check"]);
    assert!(!read(site, &format!("{app}/quaycat-api/Cargo.toml")).contains("allow"));
    let messages = cargo(site, app, &["build", "--message-format=json"]);
    assert!(!messages.contains("compiler-message"), "a warning");
    assert!(cargo(site, app, &["test"]).contains("1 passed"));
}

#[test]
fn a_new_app_of_any_name_passes_its_own_checks_and_compiles_no_tokio() {
    let _turn = crate::turn_to_build();
    let site = Site::new("");
    quaycat(&site, &["new", "2 Café#v1"]);
    assert_passes_its_own_checks(&site, "2 Café#v1");
    let tree = cargo(&site, "2 Café#v1", &["tree"]);
    assert!(tree.contains("quaycat") && !tree.contains("tokio") && !tree.contains("hyper"));
}

#[test]
fn a_new_axum_app_passes_its_own_checks_and_is_served_by_dev_and_from_its_zip() {
    let _turn = crate::turn_to_build();
    let site = Site::new("");
    quaycat(&site, &["new", "harbour", "--template", "axum"]);
    quaycat(&site, &["new", "harbour", "--refresh"]);
    assert_passes_its_own_checks(&site, "harbour");

    let mut server = crate::dev::dev(&site, "harbour");
    assert_eq!(server.get("/harbour/hello/you").text(), "Hello, you!\n");
    edit(&site, "harbour/src/lib.rs", "{name}!", "{name}?");
    eventually("it is redeployed", || server.get("/harbour/hello/you").text() == "Hello, you?\n");
    server.stop();

    quaycat(&site, &["pack", "harbour", "--output", "webapps"]);
    let mut server = site.start();
    assert!(curl(&["-f", &server.url("/harbour/")]).contains("Hello from harbour"));
    assert_eq!(server.get("/harbour/style.css").status, 200);
    assert_no_complaints(&mut server);
}

#[test]
fn a_program_is_told_how_to_become_an_app() {
    let _turn = crate::turn_to_build();
    let site = Site::new("");
    site.write("tool/Cargo.toml", "[package]\nname = \"tool\"\nedition = \"2024\"\n[workspace]");
    site.write("tool/src/main.rs", "fn main() {}");
    let said = refusal(&site, &["pack", "tool"]);
    for step in ["src/lib.rs", r#"crate-type = ["cdylib"]"#, "--refresh", "export_service!"] {
        assert!(said.contains(step), "{said}");
    }
    site.write("tool/src/lib.rs", "");
    assert!(refusal(&site, &["pack", "tool"]).contains(r#"crate-type = ["cdylib", "rlib"]"#));

    let said = quaycat(&site, &["new", "tool", "--refresh"]);
    let dependency = said.lines().find(|line| line.contains("quaycat = ")).unwrap();
    edit(&site, "tool/Cargo.toml", "[workspace]", &format!("[dependencies]\n{dependency}"));
    assert!(cargo(&site, "tool", &["tree"]).contains("axum"));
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
