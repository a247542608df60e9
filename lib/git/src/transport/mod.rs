//! Carries libgit2's conversation with `git-upload-pack` or `git-receive-pack` over HTTP, SSH or plain TCP.

mod http;
mod socket;

use std::cell::RefCell;
use std::io::{self, Cursor, Read, Write};
use std::sync::{Arc, LazyLock};

use fleet_http::Meter;
use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream, Transport};
use parking_lot::Mutex;

use crate::{Address, Credential, Error, Git, Remote};

/// libgit2 sees only this URL, so neither its messages nor the machine's git configuration touch the real one.
const SCHEME: &str = "fleet";
const URL: &str = "fleet://remote";

thread_local! {
    /// libgit2 asks for a transport on the calling thread, with no room for an argument of ours.
    static CURRENT: RefCell<Option<Session>> = const { RefCell::new(None) };
}

#[allow(unsafe_code)]
static REGISTERED: LazyLock<Result<(), Error>> = LazyLock::new(|| {
    // SAFETY: registration must not race with the creation of a transport. All transports are made inside `run`,
    // which waits for this value first.
    Ok(unsafe {
        git2::transport::register(SCHEME, |remote| {
            let session = CURRENT.with_borrow(Clone::clone).ok_or_else(|| git2::Error::from_str("no session"))?;
            Transport::smart(remote, session.is_stateless(), session)
        })
    }?)
});

/// Runs an operation that reaches the remote through the URL that it is given.
pub(crate) fn run<T>(
    git: &Git,
    remote: &Remote,
    operation: impl FnOnce(&str) -> Result<T, git2::Error>,
) -> Result<T, Error> {
    run_within(git, remote, u64::MAX, None, operation).map(|(value, _)| value)
}

/// As [`run`], and fails once it has received more than `bytes`.
///
/// An `earlier` advertisement takes the place of the operation's first request. The one that it used is returned.
pub(crate) fn run_within<T>(
    git: &Git,
    remote: &Remote,
    bytes: u64,
    earlier: Option<&Advertisement>,
    operation: impl FnOnce(&str) -> Result<T, git2::Error>,
) -> Result<(T, Option<Advertisement>), Error> {
    REGISTERED.clone()?;
    git.check_local_allowed(remote)?;
    if let Address::Local(path) = &remote.address {
        git2::Repository::open(path).map_err(|_| Error::NotGit { url: path.clone() })?;
        return Ok((operation(path)?, None));
    }
    let mut limits = git.0.http.limits();
    limits.bytes = limits.bytes.min(bytes);
    let state = State { meter: Meter::start(limits), failure: None, earlier: earlier.cloned(), advertisement: None };
    let session = Session { git: git.clone(), remote: remote.clone(), state: Arc::new(Mutex::new(state)) };
    CURRENT.set(Some(session.clone()));
    let outcome = operation(URL);
    CURRENT.set(None);
    let mut state = session.state.lock();
    match outcome {
        Ok(value) => Ok((value, state.advertisement.take())),
        Err(error) => {
            if let Some(Credential::GitHubApp(app)) = &remote.access.credential {
                git.0.tokens.forget(app);
            }
            Err(state.failure.take().unwrap_or_else(|| error.into()))
        }
    }
}

/// The refs as an HTTP server has sent them. It keeps no state, so a fetch can go on from those of a listing.
#[derive(Clone)]
pub(crate) struct Advertisement {
    endpoint: http::Endpoint,
    bytes: Vec<u8>,
}

/// One listing, fetch or push.
#[derive(Clone)]
struct Session {
    git: Git,
    remote: Remote,
    state: Arc<Mutex<State>>,
}

struct State {
    meter: Meter,
    /// Our own error, which libgit2 could pass on only as text.
    failure: Option<Error>,
    earlier: Option<Advertisement>,
    advertisement: Option<Advertisement>,
}

/// One exchange with the server.
trait Channel: Send + 'static {
    fn send(&mut self, data: &[u8]) -> Result<(), Error>;
    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Error>;
}

struct Replay(Cursor<Vec<u8>>);

impl Channel for Replay {
    fn send(&mut self, _: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        self.0.read(buffer).map_err(|error| Error::Git(error.to_string()))
    }
}

fn is_listing(service: Service) -> bool {
    matches!(service, Service::UploadPackLs | Service::ReceivePackLs)
}

impl Session {
    fn is_stateless(&self) -> bool {
        matches!(self.remote.address, Address::Http(_))
    }

    fn open(&self, service: Service) -> Result<Box<dyn Channel>, Error> {
        let limits = self.git.0.http.limits();
        let program = match service {
            Service::UploadPackLs | Service::UploadPack => "git-upload-pack",
            Service::ReceivePackLs | Service::ReceivePack => "git-receive-pack",
        };
        Ok(match &self.remote.address {
            Address::Http(url) if is_listing(service) => {
                let earlier = self.state.lock().earlier.take();
                let (endpoint, channel): (_, Box<dyn Channel>) = match earlier {
                    Some(Advertisement { endpoint, bytes }) => (endpoint, Box::new(Replay(Cursor::new(bytes)))),
                    None => {
                        let (endpoint, exchange) = http::advertise(&self.git, url, program, &self.remote.access)?;
                        (endpoint, Box::new(exchange))
                    }
                };
                self.state.lock().advertisement = Some(Advertisement { endpoint, bytes: Vec::new() });
                channel
            }
            Address::Http(_) => {
                let endpoint = self.state.lock().advertisement.as_ref().map(|known| known.endpoint.clone());
                Box::new(endpoint.ok_or_else(|| Error::Git("a transfer began before the listing".into()))?.exchange())
            }
            Address::Ssh { user, host, port, path } => {
                Box::new(socket::Server::new(host, *port, limits).ssh(program, user, path, &self.remote.access)?)
            }
            Address::Daemon { host, port, path } => {
                Box::new(socket::Server::new(host, *port, limits).daemon(program, path)?)
            }
            Address::Local(_) => return Err(Error::BadAddress),
        })
    }

    fn fail(&self, error: Error) -> io::Error {
        self.state.lock().failure.get_or_insert(error);
        io::Error::other("the transport failed")
    }
}

impl SmartSubtransport for Session {
    fn action(&self, _url: &str, service: Service) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        let channel = self.open(service).map_err(|error| git2::Error::from_str(&self.fail(error).to_string()))?;
        Ok(Box::new(Stream { session: self.clone(), channel, is_listing: is_listing(service) }))
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

struct Stream {
    session: Session,
    channel: Box<dyn Channel>,
    is_listing: bool,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.channel.receive(buffer).map_err(|error| self.session.fail(error))?;
        let within_limits = self.session.state.lock().meter.add(count);
        within_limits.map_err(|error| self.session.fail(error.into()))?;
        if self.is_listing
            && let Some(advertisement) = &mut self.session.state.lock().advertisement
        {
            advertisement.bytes.extend_from_slice(&buffer[..count]);
        }
        Ok(count)
    }
}

impl Write for Stream {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.channel.send(data).map(|()| data.len()).map_err(|error| self.session.fail(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
