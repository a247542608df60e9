//! A front for a git server or a registry, which adds TLS, a password and the faults of real hosts.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use base64::prelude::*;
use fleet_e2e::*;
use fleet_sandbox::programs::{self, OPENSSL};
use http::StatusCode;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

#[derive(Clone, Default)]
pub struct Rules {
    /// `http://host:port` of the real server.
    pub upstream: String,
    /// `user:password`.
    pub login: Option<String>,
    pub is_rate_limited: bool,
    pub hangs: bool,
    pub refuses_next_request: bool,
    /// The bearer tokens that came to GitHub's endpoint for App tokens, which grants the password.
    pub app_claims: Vec<String>,
    /// The paths of the requests that brought a credential.
    pub paths_with_credential: Vec<String>,
}

pub struct Gate {
    /// `host:port`.
    pub address: String,
    pub rules: Arc<Mutex<Rules>>,
    /// The PEM that a client must trust. Empty without TLS.
    pub authority: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Certificate {
    None,
    /// As `openssl req -x509` makes it.
    SelfSigned,
    FromAuthority,
}

impl Gate {
    /// `behind` is any URL on the real server.
    pub fn start(certificate: Certificate, behind: &str, login: Option<&str>) -> Self {
        let upstream = behind.split('/').take(3).collect::<Vec<_>>().join("/");
        let rules = Arc::new(Mutex::new(Rules { upstream, login: login.map(str::to_owned), ..Rules::default() }));
        let router = Router::new().fallback(answer).with_state(rules.clone());
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (authority, acceptor) = (certificate != Certificate::None).then(|| issue(certificate)).unzip();
        let serve = async {
            match acceptor {
                Some(acceptor) => axum::serve(TlsListener(listener, acceptor), router).await,
                None => axum::serve(listener, router).await,
            }
        };
        block_on(async { drop(tokio::spawn(serve)) });
        Self { address, rules, authority: authority.unwrap_or_default() }
    }

    /// The same path as `behind`, through this gate.
    pub fn url(&self, behind: &str) -> String {
        let scheme = if self.authority.is_empty() { "http" } else { "https" };
        format!("{scheme}://{}/{}", self.address, behind.splitn(4, '/').nth(3).unwrap())
    }

    pub fn ca_bundle(&self) -> String {
        BASE64_STANDARD.encode(&self.authority)
    }
}

async fn answer(State(shared): State<Arc<Mutex<Rules>>>, request: Request) -> Response {
    let rules = shared.lock().clone();
    let (head, body) = request.into_parts();
    let authorization = head.headers.get("authorization").map_or("", |value| value.to_str().unwrap());
    if !authorization.is_empty() {
        shared.lock().paths_with_credential.push(head.uri.path().to_owned());
    }
    if rules.hangs {
        std::future::pending::<()>().await;
    }
    if std::mem::take(&mut shared.lock().refuses_next_request) {
        return StatusCode::BAD_REQUEST.into_response();
    }
    if rules.is_rate_limited {
        return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response();
    }
    if let Some(login) = &rules.login {
        if head.uri.path() == "/api/app/installations/7/access_tokens" {
            shared.lock().app_claims.extend(authorization.strip_prefix("Bearer ").map(str::to_owned));
            return json!({"token": login.split_once(':').unwrap().1}).to_string().into_response();
        }
        if authorization != format!("Basic {}", BASE64_STANDARD.encode(login)) {
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"test\"")]).into_response();
        }
    }
    let url = format!("{}{}", rules.upstream, head.uri.path_and_query().unwrap());
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    let reply = client().request(head.method, url).headers(head.headers).body(body).send().await.unwrap();
    (reply.status(), reply.headers().clone(), reply.bytes().await.unwrap()).into_response()
}

/// For plain HTTP on loopback.
pub fn client() -> reqwest::Client {
    fleet_runtime::process::install_tls();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = Listener::accept(&mut self.0).await;
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

pub fn openssl(folder: &std::path::Path, arguments: &str) -> String {
    run(Command::new(programs::find(&OPENSSL).unwrap()).current_dir(folder).args(arguments.split_whitespace())).ok()
}

/// Writes `authority.pem` and `server.pem` for 127.0.0.1, each with its `.key`.
pub fn make_certificates(folder: &std::path::Path) {
    let make = |name: &str, more: &str| {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1";
        openssl(folder, &format!("req -x509 {key} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"))
    };
    make("authority", "");
    make("server", "-CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE");
}

fn issue(certificate: Certificate) -> (String, TlsAcceptor) {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| -> PathBuf { folder.path().join(name) };
    make_certificates(folder.path());
    let server = if certificate == Certificate::SelfSigned { "authority" } else { "server" };
    fleet_runtime::process::install_tls();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let chain = vec![CertificateDer::from_pem_file(path(&format!("{server}.pem"))).unwrap()];
    let key = PrivateKeyDer::from_pem_file(path(&format!("{server}.key"))).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    (fs::read_to_string(path("authority.pem")).unwrap(), Arc::new(config).into())
}
