//! Stands between a process and an API server, and spoils one chosen request.
//!
//! It takes plain HTTP on loopback and passes the caller's own token on, so the caller keeps its rights. Helm sends
//! no token without TLS, so a request that has none is given the one that the proxy was started with.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use fleet_sandbox::{Cluster, Process};
use http::{Method, Request, Response, Uri};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{RUNTIME, block_on, must};

/// Longer than any of the programs' short waits for more changes.
const DELAY: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The request is carried out, and its sender is killed before it gets the reply.
    Kill,
    /// The request is answered as by an API server whose etcd is in trouble.
    Fail,
    /// The connection is closed, and the request never arrives.
    Cut,
    /// The request is carried out, and the connection is closed in place of a reply.
    LoseReply,
    /// The request arrives late, behind others.
    Delay,
}

/// Which request to spoil.
#[derive(Clone, Debug)]
pub struct Aim {
    /// Counts from 1.
    pub nth: usize,
    /// Counts only requests of this shape, such as `PATCH bundles/status`. Concurrent work changes the order of a
    /// process's requests from run to run, but hardly that among those of one shape.
    pub shape: Option<String>,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    upstream: String,
    token: String,
    client: reqwest::Client,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    shapes: Vec<String>,
    trap: Option<(Aim, Fault, Process)>,
    spoiled: Option<String>,
}

impl Proxy {
    pub fn start(cluster: &Cluster, token: &str) -> Self {
        let authority = reqwest::Certificate::from_pem_bundle(must(cluster.authority()).as_bytes()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only(authority).build().unwrap();
        let shared = Arc::new(Shared {
            upstream: cluster.url().to_owned(),
            token: token.to_owned(),
            client,
            state: Mutex::default(),
        });
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self { url, _task: AbortOnDropHandle::new(RUNTIME.spawn(serve(listener, shared.clone()))), shared }
    }

    /// Forgets all requests so far, and any trap.
    pub fn reset(&self) {
        *self.shared.state.lock() = State::default();
    }

    /// `sender` is the process whose requests these are.
    pub fn set_trap(&self, aim: Aim, fault: Fault, sender: Process) {
        self.shared.state.lock().trap = Some((aim, fault, sender));
    }

    /// Takes away a trap that is still set, and returns the request that it spoiled if there was one.
    pub fn disarm(&self) -> Option<String> {
        let mut state = self.shared.state.lock();
        state.trap = None;
        state.spoiled.clone()
    }

    /// How many requests have come since the reset.
    pub fn count(&self) -> usize {
        self.shared.state.lock().shapes.len()
    }

    /// An aim at each request since the reset, in order.
    pub fn requests(&self) -> Vec<Aim> {
        let shapes = &self.shared.state.lock().shapes;
        let aim = |(index, shape): (usize, &String)| Aim {
            nth: shapes[..=index].iter().filter(|earlier| *earlier == shape).count(),
            shape: Some(shape.clone()),
        };
        shapes.iter().enumerate().map(aim).collect()
    }
}

async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        let _ = stream.set_nodelay(true);
        let shared = shared.clone();
        let service = service_fn(move |request| shared.clone().answer(request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

impl Shared {
    /// An error closes the connection.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<reqwest::Body>> {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(axum::body::Body::new(body), usize::MAX).await?;
        let sprung = self.state.lock().admit(&head.method, &head.uri);
        let request = self.client.request(head.method, format!("{}{}", self.upstream, head.uri));
        // A token among the caller's headers replaces this one.
        let request = request.bearer_auth(&self.token).headers(head.headers).body(body);
        match sprung {
            None => {}
            Some((Fault::Delay, _)) => tokio::time::sleep(DELAY).await,
            Some((Fault::Fail, _)) => {
                let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 500, "message": "etcdserver: request timed out"});
                let response = Response::builder().status(500).header("content-type", "application/json");
                return Ok(response.body(status.to_string().into())?);
            }
            Some((Fault::Cut, _)) => bail!("the request is cut"),
            Some((fault @ (Fault::Kill | Fault::LoseReply), sender)) => {
                request.send().await?;
                if fault == Fault::Kill {
                    tokio::task::block_in_place(|| sender.kill());
                }
                bail!("the reply is lost");
            }
        }
        Ok(request.send().await?.into())
    }
}

impl State {
    fn admit(&mut self, method: &Method, uri: &Uri) -> Option<(Fault, Process)> {
        let shape = shape(method, uri);
        // A Lease is renewed by the clock, so its requests are no step of any work.
        if shape.ends_with(" leases") {
            return None;
        }
        self.shapes.push(shape);
        let (_, fault, sender) = self.trap.take_if(|(aim, ..)| {
            self.shapes.iter().filter(|shape| aim.shape.as_ref().is_none_or(|only| only == *shape)).count() >= aim.nth
        })?;
        self.spoiled = Some(format!("{method} {}", uri.path()));
        Some((fault, sender))
    }
}

/// A request without the names in it, which differ from run to run.
fn shape(method: &Method, uri: &Uri) -> String {
    let segments: Vec<&str> = uri.path().split('/').skip(1).collect();
    let within_group = match &segments[..] {
        ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
        _ => &[],
    };
    let subject = match within_group {
        ["namespaces", _, resource, _, part] | [resource, _, part @ "status"] => format!("{resource}/{part}"),
        ["namespaces", _, resource, ..] | [resource, ..] => (*resource).to_owned(),
        [] => uri.path().to_owned(),
    };
    match uri.query().unwrap_or_default() {
        query if query.contains("watch=true") => format!("WATCH {subject}"),
        query if query.contains("dryRun") => format!("DRY-RUN {subject}"),
        _ => format!("{method} {subject}"),
    }
}
