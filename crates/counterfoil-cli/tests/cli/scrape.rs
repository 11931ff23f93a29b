//! A scrape of `/metrics`.

use counterfoil_testkit::{eventually, free_port};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// A port for a process to serve its metrics on.
pub(crate) struct Target(u16);

/// The text of one scrape.
#[derive(Debug)]
pub(crate) struct Page(pub(crate) String);

impl Target {
    pub(crate) fn new() -> Target {
        Target(free_port().unwrap())
    }

    pub(crate) fn config(&self) -> String {
        format!("\n[http]\nlisten = '127.0.0.1:{}'\n", self.0)
    }

    /// It must succeed without a token.
    pub(crate) async fn scrape(&self) -> Page {
        let mut stream = TcpStream::connect(("127.0.0.1", self.0)).await.unwrap();
        let request = "GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with("HTTP/1.1 200") && head.contains("version=0.0.4"), "{head}");
        Page(body.to_owned())
    }

    /// Waits for a scrape in which these series have these values.
    pub(crate) async fn until(&self, values: &[(&str, u32)]) -> Page {
        eventually(&format!("{values:?}"), async || {
            let page = self.scrape().await;
            let has = |&(series, value): &(&str, u32)| page.get(series) == Some(value.into());
            values.iter().all(has).then_some(page)
        })
        .await
    }
}

impl Page {
    /// `series` is written without the prefix, and without the quotes around its labels' values.
    pub(crate) fn get(&self, series: &str) -> Option<f64> {
        let (text, start) = (self.0.replace('"', ""), format!("counterfoil_{series} "));
        text.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }
}
