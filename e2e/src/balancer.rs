//! A TCP load balancer in front of an API server, which can forget its connections as a failed one does.

use std::sync::Arc;

use fleet_sandbox::Cluster;
use parking_lot::Mutex;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::{RUNTIME, block_on};

pub struct Balancer {
    pub url: String,
    /// Cancelled to silence the connections made so far.
    forgotten: Arc<Mutex<CancellationToken>>,
    _task: AbortOnDropHandle<()>,
}

impl Balancer {
    pub fn start(cluster: &Cluster) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let upstream = cluster.url().trim_start_matches("https://").to_owned();
        let forgotten = Arc::<Mutex<CancellationToken>>::default();
        let task = RUNTIME.spawn(serve(listener, upstream, forgotten.clone()));
        Self { url, forgotten, _task: AbortOnDropHandle::new(task) }
    }

    /// The connections stay open and carry nothing more. New ones work.
    pub fn forget_connections(&self) {
        std::mem::take(&mut *self.forgotten.lock()).cancel();
    }
}

async fn serve(listener: TcpListener, upstream: String, forgotten: Arc<Mutex<CancellationToken>>) {
    let mut connections = tokio::task::JoinSet::new();
    loop {
        let (mut client, _) = listener.accept().await.unwrap();
        let mut server = TcpStream::connect(&upstream).await.unwrap();
        let forgotten = forgotten.lock().clone();
        connections.spawn(async move {
            if forgotten.run_until_cancelled(copy_bidirectional(&mut client, &mut server)).await.is_none() {
                std::future::pending::<()>().await;
            }
        });
    }
}
