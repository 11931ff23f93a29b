//! An HTTP server on loopback that keeps every request and answers as a test tells it to.

use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use counterfoil::Message;
use counterfoil::transport::WebhookDestination;
use counterfoil_testkit::Certificates;
use reqwest::header::{HeaderMap, HeaderName};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) target: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

impl Request {
    pub(super) fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub(super) fn messages(&self) -> Vec<Message> {
        let headers = self.headers.iter().map(|(n, value)| (n.as_str(), value.to_str().unwrap()));
        let events = WebhookDestination::decode(&Vec::from_iter(headers), self.body.clone());
        events.into_iter().map(Result::unwrap).collect()
    }
}

/// A response with no body. `head` is its status and any headers.
pub(super) fn reply(head: &str) -> String {
    format!("HTTP/1.1 {head}\r\ncontent-length: 0\r\n\r\n")
}

struct Shared {
    requests: Mutex<Vec<Request>>,
    /// Gives the raw response. After an empty one the connection hangs.
    answer: fn(&Request) -> String,
}

pub(super) struct Receiver {
    pub(super) port: u16,
    shared: Arc<Shared>,
    _server: JoinSet<()>,
}

impl Receiver {
    pub(super) async fn accepting() -> Receiver {
        Receiver::answering(|_| reply("200 OK")).await
    }

    pub(super) async fn answering(answer: fn(&Request) -> String) -> Receiver {
        Receiver::start(answer, None).await
    }

    /// Accepts every request from a client that has a certificate.
    #[allow(deprecated, reason = "ring, the only provider in this build, is deprecated too")]
    pub(super) async fn with_tls(certificates: &Certificates) -> Receiver {
        let certificate = |path| CertificateDer::from_pem_file(path).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(&certificates.ca)).unwrap();
        let key = PrivateKeyDer::from_pem_file(&certificates.server_key).unwrap();
        let config = ServerConfig::builder()
            .with_client_cert_verifier(WebPkiClientVerifier::builder(roots.into()).build().unwrap())
            .with_single_cert(vec![certificate(&certificates.server_cert)], key)
            .unwrap();
        Receiver::start(|_| reply("200 OK"), Some(Arc::new(config).into())).await
    }

    async fn start(answer: fn(&Request) -> String, tls: Option<TlsAcceptor>) -> Receiver {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::new(Shared { requests: Mutex::default(), answer });
        let (mut server, served) = (JoinSet::new(), shared.clone());
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (shared, tls) = (served.clone(), tls.clone());
                connections.spawn(async move {
                    match tls {
                        Some(tls) => serve(tls.accept(socket).await?, &shared).await,
                        None => serve(socket, &shared).await,
                    }
                });
            }
        });
        Receiver { port, shared, _server: server }
    }

    pub(super) fn url(&self) -> String {
        format!("http://127.0.0.1:{}/events", self.port)
    }

    pub(super) fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }
}

async fn serve(socket: impl AsyncRead + AsyncWrite + Unpin, shared: &Shared) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if socket.read_until(b'\n', &mut head).await? == 0 {
                return Ok(());
            }
        }
        let mut fields = [httparse::EMPTY_HEADER; 200];
        let mut parsed = httparse::Request::new(&mut fields);
        parsed.parse(&head).unwrap();
        assert_eq!(parsed.method, Some("POST"));
        let headers = HeaderMap::from_iter(parsed.headers.iter().map(|field| {
            (HeaderName::try_from(field.name).unwrap(), field.value.try_into().unwrap())
        }));
        let mut request =
            Request { target: parsed.path.unwrap().into(), headers, body: Bytes::new() };
        let mut body = vec![0; request.header("content-length").parse().unwrap()];
        socket.read_exact(&mut body).await?;
        request.body = body.into();
        let response = (shared.answer)(&request);
        shared.requests.lock().unwrap().push(request);
        socket.write_all(response.as_bytes()).await?;
        socket.flush().await?;
    }
}
