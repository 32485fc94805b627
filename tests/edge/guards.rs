//! A guard holds however its content is asked for, and for nothing else.

use crate::rig::{USERS, ask, mistake, read, shop, shop_site};

#[test]
fn a_guard_holds_for_every_spelling_and_after_rewrites_in_any_order() {
    let mut filters = [
        "{ type = 'rewrite', from = '/via/(.*)', to = '/shop/$1' }",
        "{ type = 'rewrite', app = 'shop', from = '/plan', to = '/admin/plan.txt' }",
        "{ type = 'rewrite', app = 'shop', from = '/admin/alias', to = '/open.txt' }",
        "",
    ];
    let guards = [
        ("{ type = 'address', app = 'shop', paths = '/admin/*', deny = '127.0.0.0/8' }", 403),
        ("{ type = 'basic_login', paths = '/shop/admin/*' }", 401),
        ("{ type = 'form_login', app = 'shop', paths = '/%61dmin/*' }", 303),
    ];
    for (guard, status) in guards {
        *filters.iter_mut().find(|filter| !filter.contains("rewrite")).unwrap() = guard;
        filters.reverse();
        let server = shop(&format!("filter = [{}]\n{}", filters.join(","), *USERS));
        for path in [
            "/shop/admin",
            "/shop/admin/",
            "/shop/admin/plan.txt",
            "//shop//admin/plan.txt",
            "/shop/%61dmin/plan.txt",
            "/shop/ADMIN/plan.txt",
            "/shop;a=1/admin;b/plan.txt",
            "/bench/../shop/./admin/plan.txt",
            "http://localhost/shop/admin/plan.txt",
            "/via/admin/plan.txt",
            "/via/plan",
            "/shop/plan",
            "/shop/admin/alias",
            "/via/admin/alias",
        ] {
            assert_eq!(server.get(path).status, status, "{path} under {guard}");
        }
        assert_eq!(server.get("/via/open.txt").text(), "open.txt");
        assert_eq!(server.get("/shop/administer").status, 404);
    }
}

#[test]
fn a_guard_holds_for_welcome_files_and_compressed_copies() {
    let site = shop_site("[app.shop.files]\nwelcome = ['index.html', 'start.html']");
    site.write("webapps/shop/public/open.txt.gz", "gzip");
    let (conf, server) = (read(&site, "server.toml"), site.start());
    for (scope, guarded, open) in [
        ("paths = '/admin/index.html'", "/shop/admin/", "/shop/"),
        ("paths = '/docs/start.html'", "/shop/docs/", "/shop/admin/"),
        ("paths = '*.html'", "/shop/", "/shop/open.txt"),
        ("paths = '/admin/'", "/shop/admin/plan.txt", "/shop/open.txt"),
        ("paths = '/admin'", "/shop/admin/plan.txt", "/shop/open.txt"),
        ("paths = '/open'", "/shop/open/a", "/shop/open.txt"),
        ("paths = ''", "/shop/index.html", "/shop/admin/"),
        ("paths = '*.txt'", "/shop/open.txt.gz", "/shop/"),
        ("paths = '/open.txt'", "/shop/open.txt/", "/shop/"),
        ("except = ['', '*.txt']", "/shop/admin/", "/shop/"),
    ] {
        let guard = format!("[[filter]]\ntype = 'address'\nallow = []\napp = 'shop'\n{scope}");
        assert!(server.reload(&format!("{conf}\n{guard}")));
        assert_eq!([guarded, open].map(|path| server.get(path).status), [403, 200], "{scope}");
    }
}

#[test]
fn a_guard_holds_for_a_virtual_hosts_aliases() {
    let hosts = "[host.'staff.test']\naliases = ['alias.test']\nwebapps = 'staff'";
    let site = shop_site(hosts);
    let server = site.write("staff/shop/public/index.html", "staff").start();
    for (scope, statuses) in [
        ("host = 'staff.test'", [403, 403, 200]),
        ("app = 'shop@staff.test'", [403, 403, 200]),
        ("app = 'shop'", [403, 403, 403]),
    ] {
        assert!(
            server.reload(&format!("{hosts}\n[[filter]]\ntype = 'address'\nallow = []\n{scope}"))
        );
        let status = |host| ask(&server, "GET /shop/", &[&format!("Host: {host}")]).status;
        assert_eq!(["STAFF.test.:80", "alias.test", "other.test"].map(status), statuses, "{scope}");
    }
}

#[test]
fn a_guard_that_would_miss_its_aim_is_a_mistake() {
    let guard = |scope: &str| {
        format!("webapps = 'webapps'\n[[filter]]\ntype = 'address'\nallow = []\n{scope}")
    };
    let server = shop(&guard("app = 'shop'"));
    for (scope, fix) in [
        ("app = 'shpo'", "did you mean `shop`"),
        ("app = 'shop'\npaths = '/shop/admin/*'", "leave /shop out"),
        ("host = 'a.test'", "guard by `app` or `paths`"),
        ("host = 'b.test'\n[host.'a.test']\naliases = 'b.test'", "a.test"),
    ] {
        let said = mistake(&server.site, &guard(scope));
        assert!(said.contains(fix), "{said}");
        assert!(!server.reload(&guard(scope)));
        assert_eq!(server.get("/shop/").status, 403);
    }
    assert!(server.reload(&guard("app = 'later'\n[app.later]")));
    assert_eq!(server.get("/shop/").status, 200);
}

#[test]
fn the_fallback_does_not_give_away_a_guarded_page() {
    let conf = format!("{}[app.shop.files]\nfallback = '/index.html'", *USERS);
    let server = shop(&conf);
    for (guard, status) in [
        ("type = 'basic_login'\napp = 'shop'\nexcept = '/assets/*'", 404),
        ("type = 'address'\nallow = []\npaths = '/shop/index.html'", 404),
        ("type = 'address'\nallow = '127.0.0.1'\npaths = '/shop/index.html'", 200),
        ("type = 'basic_login'\napp = 'shop'\npaths = '/admin'", 200),
    ] {
        assert!(server.reload(&format!("{conf}\n[[filter]]\n{guard}")));
        assert_eq!(server.get("/shop/assets/missing").status, status, "{guard}");
    }
}
