//! Requests through a proxy, which a socket on loopback plays.

use std::time::Duration;

use sdp_settings::Secret;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::{Client, Method, Request};
use crate::{Proxy, Tls, Waits};

/// Returns the head of the one request that the proxy got, and what came of it for the client.
async fn through_proxy(url: &str, answer: &str) -> (String, Result<u16, String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = format!("http://me:p%40ss@{}", listener.local_addr().unwrap());
    let (proxy, waits) = (
        Proxy::Given(Secret::new(proxy)),
        Waits::new(Duration::from_secs(60)),
    );
    let client = Client::new(&Tls::default(), &proxy, &waits);
    let serve = async {
        let (mut socket, mut head) = (
            BufReader::new(listener.accept().await.unwrap().0),
            String::new(),
        );
        while socket.read_line(&mut head).await.unwrap() > 2 {}
        socket.write_all(answer.as_bytes()).await.unwrap();
        head
    };
    let (head, sent) = tokio::join!(serve, client.send(Request::new(Method::GET, url)));
    (head, sent.map(|it| it.status.as_u16()))
}

/// `me:p@ss`
const LOGIN: &str = ": Basic bWU6cEBzcw==\r\n";

#[tokio::test]
async fn a_request_without_tls_is_handed_to_the_proxy_whole() {
    let answer = "HTTP/1.1 204 No Content\r\n\r\n";
    let (head, status) = through_proxy("http://index.test:9200/a b", answer).await;
    assert!(
        head.starts_with("GET http://index.test:9200/a%20b HTTP/1.1\r\n"),
        "{head}"
    );
    assert!(head.contains(LOGIN), "{head}");
    assert_eq!(status, Ok(204));
}

#[tokio::test]
async fn a_refused_tunnel_says_what_to_do_and_shows_no_secret() {
    for (status, advice) in [("407", "user and password"), ("403", "allow CONNECT")] {
        let answer = format!("HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n");
        let (head, sent) = through_proxy("https://index.test/?sig=hidden", &answer).await;
        assert!(
            head.starts_with("CONNECT index.test:443 HTTP/1.1\r\n"),
            "{head}"
        );
        assert!(head.contains(LOGIN) && !head.contains("hidden"), "{head}");
        let cause = sent.unwrap_err();
        assert!(cause.contains(status) && cause.contains(advice), "{cause}");
        assert!(
            !cause.contains("40ss") && !cause.contains("hidden"),
            "{cause}"
        );
    }
}
