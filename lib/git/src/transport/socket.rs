//! The protocols that keep one connection open: SSH, and git's own.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use base64::prelude::*;
use fleet_http::Limits;
use sha2::{Digest, Sha256};

use super::Channel;
use crate::address::{DAEMON_PORT, bracketed};
use crate::known_hosts::KnownKeys;
use crate::{Access, Credential, Error};

pub(super) struct Server {
    host: String,
    port: u16,
    limits: Limits,
}

impl Server {
    pub(super) fn new(host: &str, port: u16, limits: Limits) -> Self {
        Self { host: host.to_owned(), port, limits }
    }

    pub(super) fn daemon(self, program: &str, path: &str) -> Result<Daemon, Error> {
        // The server expands a home folder only at the very start.
        let path = if path.starts_with("/~") { &path[1..] } else { path };
        let host = if self.port == DAEMON_PORT { bracketed(&self.host) } else { self.name() };
        let request = format!("{program} {path}\0host={host}\0");
        let mut daemon = Daemon { stream: self.connect()?, server: self };
        daemon.send(format!("{:04x}{request}", request.len() + 4).as_bytes())?;
        Ok(daemon)
    }

    pub(super) fn ssh(self, program: &str, user: &str, path: &str, access: &Access) -> Result<Ssh, Error> {
        let Some(Credential::SshKey(key)) = &access.credential else { return Err(Error::KeyNeeded) };
        let failed = |error: ssh2::Error| self.failure(&error.into());
        let known = KnownKeys::of(&access.known_hosts, &self.host, self.port);
        let mut session = ssh2::Session::new().map_err(failed)?;
        session.set_timeout(self.limits.silence.as_millis().try_into().unwrap_or(u32::MAX));
        session.method_pref(ssh2::MethodType::HostKey, &known.algorithms()).map_err(failed)?;
        session.set_tcp_stream(self.connect()?);
        session.handshake().map_err(failed)?;
        self.check_host_key(&known, session.host_key().map(|(key, _)| key).unwrap_or_default())?;
        // Keys get pasted with Windows line ends or without the last one, and libssh2 reads neither.
        let key = format!("{}\n", key.trim().replace("\r\n", "\n"));
        session.userauth_pubkey_memory(user, None, &key, None).map_err(|error| match io::Error::from(error) {
            error if error.kind() == io::ErrorKind::TimedOut => self.failure(&error),
            _ => Error::KeyRefused { server: self.name(), user: user.to_owned() },
        })?;
        let mut channel = session.channel_session().map_err(failed)?;
        channel.exec(&format!("{program} '{}'", path.replace('\'', r"'\''"))).map_err(failed)?;
        Ok(Ssh { server: self, channel })
    }

    fn check_host_key(&self, known: &KnownKeys, key: &[u8]) -> Result<(), Error> {
        if known.accepts(key) {
            return Ok(());
        }
        let server = self.name();
        let fingerprint = format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(key)));
        Err(if known.is_empty() {
            Error::UnknownHost { server, fingerprint }
        } else {
            Error::HostKeyMismatch { server, fingerprint }
        })
    }

    fn connect(&self) -> Result<TcpStream, Error> {
        let open = |address| {
            let stream = TcpStream::connect_timeout(&address, self.limits.silence)?;
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(self.limits.silence))?;
            stream.set_write_timeout(Some(self.limits.silence))?;
            Ok(stream)
        };
        let addresses = (self.host.as_str(), self.port).to_socket_addrs().map_err(|error| self.failure(&error))?;
        let mut last_error = io::Error::other("the name has no address");
        for address in addresses {
            match open(address) {
                Ok(stream) => return Ok(stream),
                Err(error) => last_error = error,
            }
        }
        Err(self.failure(&last_error))
    }

    fn failure(&self, error: &io::Error) -> Error {
        let server = self.name();
        Error::Transfer(match error.kind() {
            io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => {
                fleet_http::Error::Silent { server, seconds: self.limits.silence.as_secs() }
            }
            _ => fleet_http::Error::Unreachable { server, cause: error.to_string() },
        })
    }

    fn name(&self) -> String {
        format!("{}:{}", bracketed(&self.host), self.port)
    }
}

pub(super) struct Daemon {
    server: Server,
    stream: TcpStream,
}

impl Channel for Daemon {
    fn send(&mut self, data: &[u8]) -> Result<(), Error> {
        self.stream.write_all(data).map_err(|error| self.server.failure(&error))
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        loop {
            match self.stream.read(buffer) {
                // Linux never resumes a read that has a timeout after a signal.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome.map_err(|error| self.server.failure(&error)),
            }
        }
    }
}

pub(super) struct Ssh {
    server: Server,
    channel: ssh2::Channel,
}

impl Channel for Ssh {
    fn send(&mut self, data: &[u8]) -> Result<(), Error> {
        self.channel.write_all(data).map_err(|error| self.server.failure(&error))
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        let count = self.channel.read(buffer).map_err(|error| self.server.failure(&error))?;
        if count > 0 {
            return Ok(count);
        }
        // The command has ended early, and says why on its standard error.
        let mut stderr = Vec::new();
        self.channel.stderr().take(500).read_to_end(&mut stderr).map_err(|error| self.server.failure(&error))?;
        let message = String::from_utf8_lossy(&stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        if message.is_empty() { Ok(0) } else { Err(Error::Server { server: self.server.name(), message }) }
    }
}
