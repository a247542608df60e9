//! A running `fleetctl dashboard`.

use std::net::Ipv4Addr;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use fleet_sandbox::Process;
use http::StatusCode;
use tokio::net::TcpListener;

use crate::{Kube, World, block_on, program, until_some, web_client};

pub struct Dashboard {
    /// As it was printed, with the token.
    pub link: String,
    /// Without a final slash.
    pub address: String,
    pub process: Process,
}

impl Dashboard {
    /// Serves with the rights of `hub`, and for its namespace unless the arguments say otherwise.
    #[track_caller]
    pub fn start(world: &World, name: &str, hub: &Kube, arguments: &[&str]) -> Self {
        let mut command = hub.command(program("fleetctl"));
        command.arg("dashboard").args(arguments);
        let process = world.spawn(&format!("dashboard-{name}"), command);
        let link = until_some("the dashboard's link", || {
            assert!(process.exit_status().is_none(), "the dashboard ended: {}", process.log());
            process
                .log()
                .split_inclusive('\n')
                .find_map(|line| Some(line.strip_suffix('\n').filter(|line| line.starts_with("http://"))?.to_owned()))
        });
        Self { address: link.rsplit_once('/').unwrap().0.to_owned(), link, process }
    }

    /// The link to another page.
    pub fn link_to(&self, path: &str) -> String {
        let query = self.link.split_once('?').map_or("", |(_, query)| query);
        format!("{}{path}{}{query}", self.address, if path.contains('?') { '&' } else { '?' })
    }

    /// The `Authorization` header with the link's token.
    pub fn authorization(&self) -> String {
        format!("Bearer {}", self.link.rsplit_once("token=").unwrap().1)
    }

    /// Starts a proxy at which this user is logged in, and gives its address.
    pub fn behind_login_proxy(&self, secret: &str, user: &str, groups: &str) -> String {
        let added = [("x-fleet-proxy-secret", secret), ("x-forwarded-user", user), ("x-forwarded-groups", groups)];
        let added = added.map(|(name, value)| (name, http::HeaderValue::from_bytes(value.as_bytes()).unwrap()));
        let upstream = self.address.clone();
        let proxy = axum::Router::new().fallback(move |mut request: Request| {
            for (name, value) in &added {
                request.headers_mut().insert(*name, value.clone());
            }
            forward(upstream.clone(), request)
        });
        let listener = block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        crate::RUNTIME.spawn(axum::serve(listener, proxy).into_future());
        address
    }

    /// The status and body of the answer to a request with exactly these headers.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> (u16, String) {
        let request = web_client().request(method.parse().unwrap(), format!("{}{path}", self.address));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        block_on(async {
            let answer = request.send().await.unwrap();
            (answer.status().as_u16(), answer.text().await.unwrap())
        })
    }
}

async fn forward(upstream: String, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    let forwarded = web_client().request(request.method, format!("{upstream}{}", request.uri));
    match forwarded.headers(request.headers).body(body).send().await {
        Ok(answer) => {
            (answer.status(), answer.headers().clone(), Body::from_stream(answer.bytes_stream())).into_response()
        }
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}
