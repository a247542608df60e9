//! Loopback ports that nobody else can take between being chosen and being used.

use std::fmt;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// A port that stays reserved until this is dropped, also while the server on it restarts.
///
/// Linux hands out no port that has a bound socket, yet lets a server listen beside a socket that does not listen, if
/// both set `SO_REUSEADDR`, as Go, tokio and sshd do. Other systems refuse that, so there the port is merely free now.
pub struct Port {
    address: SocketAddr,
    _reservation: Option<TcpSocket>,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        socket.set_reuseaddr(true)?;
        Ok(Self { address: socket.local_addr()?, _reservation: cfg!(target_os = "linux").then_some(socket) })
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }
}

/// Shows as `127.0.0.1:PORT`.
impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(formatter)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_server_can_listen_on_it_but_it_is_not_free() {
        let port = Port::reserve().unwrap();
        assert!(TcpSocket::new_v4().unwrap().bind(port.address).is_err());
        TcpListener::bind(port.to_string()).unwrap();
    }
}
