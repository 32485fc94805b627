//! Canonicalization, by the rules of Servlet 6.

use quaycat::{CleanPath, EncodedSlash, http::Uri};

fn canonical(target: &str) -> Option<String> {
    Some(CleanPath::parse(target.parse::<Uri>().ok()?.path()).ok()?.to_string())
}

#[test]
fn accepted_targets() {
    for (target, path) in [
        ("/", "/"),
        ("/shop/cart/", "/shop/cart/"),
        ("/shop/cart?next=/../%2F", "/shop/cart"),
        ("/shop/cart;jsessionid=A1", "/shop/cart"),
        ("/shop;v=2/cart;x;y", "/shop/cart"),
        ("/shop/;jsessionid=A1", "/shop/"),
        ("/shop/a%3Bb", "/shop/a;b"),
        ("/shop/a%3Fb%23c", "/shop/a?b#c"),
        ("/my%20file.txt", "/my file.txt"),
        ("/c++/a+b", "/c++/a+b"),
        ("/caf%C3%a9", "/café"),
        ("/%73hop", "/shop"),
        ("/100%25", "/100%"),
        ("/a%2520b", "/a%20b"),
        ("/shop//cart", "/shop/cart"),
        ("//shop///cart//", "/shop/cart/"),
        ("/shop/./cart", "/shop/cart"),
        ("/shop/old/../cart", "/shop/cart"),
        ("/shop/cart/.", "/shop/cart"),
        ("/shop/cart/..", "/shop"),
        ("/shop/cart/../", "/shop/"),
        ("/shop//../cart", "/cart"),
        ("/.well-known/..x/...", "/.well-known/..x/..."),
        ("http://h.example/shop/./cart", "/shop/cart"),
        // The specification refuses a fragment, but the URI parser has cut it off by then.
        ("/shop#top", "/shop"),
    ] {
        assert_eq!(canonical(target).as_deref(), Some(path), "{target}");
    }
}

#[test]
fn refused_targets() {
    let targets = r"/.. /shop/../../cart /shop/%2e/cart /shop/.%2E/cart /shop/.;x/cart
        /shop/..;/cart /shop/;x/cart /refs%2Fmain /shop;x=%2f/cart /shop\cart /shop%5Ccart /a%00b
        /a%0Ab /a%7Fb /50% /a%G1 /caf%E9 /a%C0%AFb shop/cart ?x=1";
    for target in targets.split_whitespace() {
        assert!(CleanPath::parse(target).is_err(), "{target}");
    }
}

#[test]
fn a_kept_slash_stays_apart_from_its_own_escape() {
    let kept = |raw| CleanPath::parse_with(raw, EncodedSlash::Keep).unwrap().to_string();
    assert_eq!(kept("/a%2fb%20c"), "/a%2Fb c");
    assert_eq!(kept("/a%252Fb"), "/a%252Fb");
    let raw = "/a%2Fb%20%25";
    assert_eq!(CleanPath::parse_with(raw, EncodedSlash::Keep).unwrap().encoded(), raw);
}

#[test]
fn whatever_is_accepted_is_clean_and_survives_encoding() {
    let pieces = "/ / / / . .. a é ; % %2e %2F %25 %5c %00 %3B %20 %C3 %A9 \\ + \u{7f} \u{85}";
    let pieces: Vec<_> = pieces.split(' ').collect();
    let mut random = fastrand::Rng::with_seed(6);
    let mut accepted = 0;
    for _ in 0..30_000 {
        let mut raw = String::from("/");
        raw.extend((0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]));
        let Ok(path) = CleanPath::parse(&raw) else { continue };
        accepted += 1;
        let text = path.as_str();
        assert!(text.starts_with('/') && !text.contains("//"), "{raw}");
        assert!(!text.split('/').any(|name| name == "." || name == ".."), "{raw}");
        assert!(!text.contains(|c: char| c == '\\' || c.is_control()), "{raw}");
        assert_eq!(CleanPath::parse(&path.encoded()).as_ref(), Ok(&path), "{raw}");
        // A leading dot segment changes nothing, but takes the path off the short cut.
        assert_eq!(CleanPath::parse(&format!("/.{raw}")).as_ref(), Ok(&path), "{raw}");
    }
    assert!(accepted > 3000, "only {accepted} paths were accepted");
}
