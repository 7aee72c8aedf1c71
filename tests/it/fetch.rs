//! `fetch`, against a site on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use crate::rig::*;

/// Returns the site's host and port, and the heads of the requests that it has had.
fn site(elsewhere: &str) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let heads = Arc::<Mutex<Vec<String>>>::default();
    let elsewhere = elsewhere.to_string();
    let found = (listener.local_addr().unwrap().to_string(), heads.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let mut head = String::new();
            while reader.read_line(&mut head).unwrap_or(0) > 2 {}
            let typed = |kind: &str, body: &[u8]| {
                (format!("200 OK\r\nset-cookie: a=b\r\ncontent-type: {kind}"), body.to_vec())
            };
            let moved = |place: &str| (format!("302 Found\r\nlocation: {place}"), Vec::new());
            let (status, body) = match head.split(' ').nth(1).unwrap_or_default() {
                "/page" => typed(
                    "text/html; charset=iso-8859-1",
                    b"<head><style>x{}</style></head><h1>Caf\xe9</h1><script>no()</script>\
                      <p>See <a href='/x'>this</a>.",
                ),
                "/meta" => typed("text/html", b"<meta charset=windows-1251><p>\xe4\xe0"),
                "/equiv" => typed(
                    "text/html",
                    b"<meta http-equiv=Content-Type content='text/html; charset=sjis'>\x82\xa0",
                ),
                "/divs" => typed("text/html", "<div>".repeat(900_000).as_bytes()),
                "/json" => typed("application/json", br#"{"a": "<b>"}"#),
                "/long" => typed("text/plain", "x".repeat(60_000).as_bytes()),
                "/image" => typed("image/png", PNG),
                "/binary" => typed("application/zip", b"PK\0\0"),
                "/huge" => typed("text/plain", &vec![b'x'; 6_000_000]),
                "/deep" => typed("text/html", "<span>".repeat(50_000).as_bytes()),
                "/near" => moved("/json"),
                "/far" => moved(&format!("http://{elsewhere}/json")),
                "/file" => moved("file:///scratch"),
                "/loop" => moved("/loop"),
                _ => ("404 Not Found".into(), b"No such page".into()),
            };
            heads.lock().unwrap().push(head);
            stream
                .write_all(
                    &[format!("HTTP/1.1 {status}\r\nconnection: close\r\n\r\n").as_bytes(), &body]
                        .concat(),
                )
                .ok();
        }
    });
    found
}

#[test]
fn pages_text_and_images_come_within_limits_and_each_redirect_is_judged() {
    let (other, others_requests) = site("");
    let (host, requests) = site(&other);
    let expected = [
        ("page", 1, "# Café\n\nSee [this](/x)."),
        ("meta", 1, "да"),
        ("equiv", 1, "あ"),
        ("divs", 1, "nested over"),
        ("json", 1, r#"{"a": "<b>"}"#),
        ("long", 1, "[Lines 1-25 of 30. Read on with offset 26.]"),
        ("long", 31, "past the end"),
        ("image", 1, "The image at"),
        ("binary", 1, "neither text nor an image"),
        ("huge", 1, "over the limit of 5"),
        ("deep", 1, "nested over"),
        ("absent", 1, "404 Not Found\nNo such page"),
        ("near", 1, "/json]\n{"),
        ("far", 1, "needs approval"),
        ("file", 1, "only http and https"),
        ("loop", 1, "more than 5 times"),
    ];
    let calls = expected.iter().fold(Reply::default(), |reply, (path, offset, _)| {
        reply.and_call("fetch", json!({"url": format!("http://{host}/{path}"), "offset": offset}))
    });
    let more = [format!("http://{other}/json"), format!("http://user:word@{host}/json")];
    let project = Project::playing([more
        .iter()
        .fold(calls, |reply, url| reply.and_call("fetch", json!({"url": url})))]);
    project.configure(&format!("model = 'chat/m'\n[permissions]\nallow = ['fetch({host})']"));
    project.ok(&["run", "go"]);
    let wanted = expected
        .map(|(.., text)| text)
        .into_iter()
        .chain(["needs approval", "sends no credentials"]);
    let results = project.tool_ends("/result/text");
    assert_eq!(results.len(), 18);
    for (result, wanted) in results.iter().zip(wanted) {
        assert_has(result, wanted);
    }
    assert!(others_requests.lock().unwrap().is_empty());
    assert!(
        requests
            .lock()
            .unwrap()
            .iter()
            .all(|head| !head.contains("cookie") && !head.contains("authorization"))
    );
}

#[test]
fn it_asks_by_host_and_always_while_the_sandbox_has_no_network() {
    let (other, _) = site("");
    let (host, _) = site(&other);
    let fetch = |path: &str| Reply::call("fetch", json!({"url": format!("http://{host}/{path}")}));
    let project =
        Project::playing([fetch("page"), fetch("far"), Reply::text("Read."), fetch("page")]);
    let terminal = project.workbench(&["go"]);
    terminal.wait_for(&format!("fetch({host})"));
    terminal.answer("A", "redirects. Fetch this");
    terminal.answer("y", "Read.");
    assert_has(&project.tool_ends("/result/text")[1], r#"{"a""#);
    let ran = project.crab(&["run", "--sandbox", "--mode", "auto", "go"]);
    assert!(
        ran.stderr.contains("no Landlock") || project.tool_ends("/outcome") == ["denied"],
        "{}",
        ran.stderr
    );
}
