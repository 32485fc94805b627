//! The whole app, driven as a browser would drive it, with no socket.

use quaycat::testing::{Client, TestResponse};

const PASSWORD: &str = "salt and rope";
const GIF: &str = "GIF89a and some pixels";

fn start() -> Client {
    Client::builder().context_path("/book").start(super::app()).unwrap()
}

fn token(client: &Client) -> String {
    let page = client.get("/book/login").text();
    page.split_once(r#"name="token" value=""#).unwrap().1[..32].to_owned()
}

fn submit(client: &Client, action: &str, name: &str, password: &str) -> TestResponse {
    let fields = [("token", &*token(client)), ("name", name), ("password", password)];
    client.post_form(&format!("/book/{action}"), &fields)
}

fn signed_up(name: &str) -> Client {
    let client = start();
    assert_eq!(submit(&client, "signup", name, PASSWORD).header("location"), Some("/book/"));
    client
}

fn sign(client: &Client, token: &str, message: &str, picture: &str) -> TestResponse {
    let part = |name: &str, value: &str| {
        format!("--edge\r\nContent-Disposition: form-data; name={name}\r\n\r\n{value}\r\n")
    };
    let file_name = if picture.is_empty() { "" } else { "cat.html" };
    let picture = part(&format!(r#""picture"; filename="{file_name}""#), picture);
    let body = part("token", token) + &part("message", message) + &picture + "--edge--\r\n";
    client.post("/book/entries", "multipart/form-data; boundary=edge", body)
}

#[test]
fn an_entry_is_shown_to_all_as_text() {
    let client = signed_up("<i>guest");
    assert_eq!(sign(&client, &token(&client), "<b>Ahoy", "").status(), 303);
    let reply = client.visitor().get("/book/");
    let page = reply.text();
    assert!(page.contains("&#60;i&#62;guest") && page.contains("&#60;b&#62;Ahoy"), "{page}");
    assert_eq!(reply.header("set-cookie"), None);
}

#[test]
fn only_the_right_password_logs_in_and_the_session_is_renewed() {
    let client = signed_up("Guest").visitor();
    let anonymous = client.get("/book/login").header("set-cookie").unwrap().to_owned();
    let old_token = token(&client);
    assert_eq!(submit(&client, "login", "Guest", "rope and salt").status(), 422);
    assert_eq!(submit(&client, "login", "nobody", PASSWORD).status(), 422);
    let admitted = submit(&client, "login", "guest", PASSWORD);
    assert_ne!(admitted.header("set-cookie").unwrap(), anonymous);
    assert_ne!(token(&client), old_token);
    assert!(client.get("/book/").text().contains("Log out"));
    submit(&client, "logout", "", "");
    assert!(!client.get("/book/").text().contains("Log out"));
}

#[test]
fn a_refused_signup_says_why() {
    let client = signed_up("guest").visitor();
    for (name, password, why) in
        [("GUEST", PASSWORD, "taken"), (" ", PASSWORD, "1 to 32"), ("new", "short", "at least 8")]
    {
        let reply = submit(&client, "signup", name, password);
        assert!(reply.status() == 422 && reply.text().contains(why), "{name}");
    }
}

#[test]
fn signing_needs_a_login_and_the_sessions_own_token() {
    let client = signed_up("guest");
    let stranger = client.visitor();
    assert_eq!(sign(&stranger, "", "Forged", "").status(), 403);
    assert_eq!(sign(&client, &token(&stranger), "Forged", "").status(), 403);
    assert_eq!(client.post_form("/book/logout", &[]).status(), 403);
    let anonymous = sign(&stranger, &token(&stranger), "Forged", "");
    assert_eq!(anonymous.header("location"), Some("/book/login"));
    assert!(!client.get("/book/").text().contains("Forged"));
}

#[test]
fn a_picture_is_served_as_what_it_is() {
    let client = signed_up("guest");
    let refused = sign(&client, &token(&client), "My draft", "<svg onload='alert(1)'/>");
    assert!(refused.status() == 422 && refused.text().contains("My draft"));
    assert_eq!(sign(&client, &token(&client), "Big", &GIF.repeat(500_000)).status(), 413);
    sign(&client, &token(&client), "Look", GIF);
    let picture = client.get("/book/pictures/1");
    assert_eq!(picture.text(), GIF);
    assert_eq!(picture.header("content-type"), Some("image/gif"));
    assert_eq!(picture.header("x-content-type-options"), Some("nosniff"));
}

#[test]
fn older_entries_are_on_the_next_page() {
    let client = signed_up("guest");
    for number in 1..=21 {
        sign(&client, &token(&client), &format!("[{number}]"), "");
    }
    let first = client.get("/book/").text();
    assert!(first.contains("[2]") && !first.contains("[1]") && first.contains("?from=1"));
    assert!(client.get("/book/?from=1").text().contains("[1]"));
}

#[test]
fn errors_have_pages() {
    for path in ["/book/nowhere", "/book/pictures/7"] {
        let reply = start().get(path);
        assert!(reply.status() == 404 && reply.text().contains("no such page"), "{path}");
        assert!(reply.header("content-security-policy").is_some());
    }
}
