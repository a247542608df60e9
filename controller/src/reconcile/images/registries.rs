//! Asks a registry about an image once for all who scan it with the same credential, and obeys its rate limit.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet_bundle::images::{ImageName, Query};
use fleet_http::{Authorization, Http, Limits};
use fleet_oci::{ANY_MANIFEST, Access, Address, Error, Repository};
use parking_lot::Mutex;

const LONGEST_RETRY: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const MAX_INDEXES: usize = 16;

pub struct Registries {
    http: Http,
    images: Mutex<HashMap<(ImageName, Access), SharedImage>>,
    pauses: Arc<Pauses>,
}

/// By registry and credential, which is what a limit counts by: the refusal, and when it came.
type Pauses = Mutex<HashMap<(String, Option<Authorization>), (Error, Instant)>>;

struct SharedImage {
    /// Locked while the registry is asked, so that the others wait for the answer.
    known: Arc<tokio::sync::Mutex<Known>>,
    /// After this, no scan would use what is known.
    needed_until: Instant,
}

#[derive(Default)]
struct Known {
    tags: Option<Reply<Vec<String>>>,
    /// By tag. They go with the list of tags, since a tag can move.
    digests: HashMap<String, Reply<String>>,
    /// What each index lists, by its digest.
    indexes: HashMap<String, Vec<String>>,
    speaks_plain_http: bool,
}

struct Reply<T> {
    asked: Instant,
    received: Instant,
    content: Result<T, Error>,
}

pub struct Request {
    pub query: Query,
    pub access: Access,
    /// An earlier reply will not do, however young it is.
    pub not_before: Option<Instant>,
    /// What the scan found last time.
    pub previous: Option<Image>,
}

pub struct Answer {
    /// `None` if the policy allows none of the tags.
    pub newest: Result<Option<Image>, Error>,
    pub asked: Instant,
    pub ask_again_in: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub tag: String,
    pub digest: String,
}

impl Default for Registries {
    fn default() -> Self {
        let http = Http::new(Limits { duration: Duration::from_secs(60), ..Limits::default() });
        Self { http, images: Mutex::default(), pauses: Arc::default() }
    }
}

impl Registries {
    /// Fails only if the work panics.
    pub async fn newest(&self, request: Request) -> Result<Answer> {
        let mut known = self.shared(&request).lock_owned().await;
        let http = self.http.clone();
        let pauses = self.pauses.clone();
        let ask =
            move || Session { http: &http, pauses: &pauses, request: &request, repository: None }.newest(&mut known);
        Ok(tokio::task::spawn_blocking(ask).await?)
    }

    fn shared(&self, request: &Request) -> Arc<tokio::sync::Mutex<Known>> {
        let now = Instant::now();
        let mut images = self.images.lock();
        let key = (request.query.image.clone(), request.access.clone());
        if !images.contains_key(&key) {
            images.retain(|_, image| image.needed_until > now || Arc::strong_count(&image.known) > 1);
        }
        let image = images.entry(key).or_insert_with(|| SharedImage { known: Arc::default(), needed_until: now });
        image.needed_until = image.needed_until.max(now + request.query.interval + LONGEST_RETRY);
        image.known.clone()
    }
}

impl<T> Reply<T> {
    fn of(ask: impl FnOnce() -> Result<T, Error>) -> Self {
        let asked = Instant::now();
        let content = ask();
        Self { asked, received: Instant::now(), content }
    }

    /// How much longer it stands for a scan with this interval.
    fn time_left(&self, interval: Duration) -> Duration {
        let life = match &self.content {
            Ok(_) => interval,
            Err(error) => error.retry_after().map_or(interval.min(LONGEST_RETRY), |wait| wait.max(SHORTEST_PAUSE)),
        };
        life.saturating_sub(self.received.elapsed())
    }
}

/// The requests of one scan, which share a token.
struct Session<'a> {
    http: &'a Http,
    pauses: &'a Pauses,
    request: &'a Request,
    repository: Option<Repository<'a>>,
}

impl Session<'_> {
    fn newest(&mut self, known: &mut Known) -> Answer {
        let Request { query, not_before, .. } = self.request;
        let is_usable =
            |reply: &Reply<_>| !reply.time_left(query.interval).is_zero() && Some(reply.asked) >= *not_before;
        let tags = known.tags.take().filter(is_usable).unwrap_or_else(|| {
            known.digests.clear();
            Reply::of(|| self.list_tags(known))
        });
        let asked = tags.asked;
        let mut ask_again_in = tags.time_left(query.interval);
        let listed = tags.content.as_ref().map_err(Clone::clone);
        let tag = listed.map(|listed| query.policy.newest(listed.iter().map(String::as_str)).map(str::to_owned));
        known.tags = Some(tags);
        let tag = match tag {
            Ok(Some(tag)) => tag,
            Ok(None) => return Answer { newest: Ok(None), asked, ask_again_in },
            Err(error) => return Answer { newest: Err(error), asked, ask_again_in },
        };

        let digest = known.digests.remove(&tag).filter(|reply| !reply.time_left(query.interval).is_zero());
        let digest = digest.unwrap_or_else(|| Reply::of(|| self.ask(known, |repository| digest_of(repository, &tag))));
        ask_again_in = ask_again_in.min(digest.time_left(query.interval));
        let image = digest.content.clone().map(|digest| Image { tag: tag.clone(), digest });
        known.digests.insert(tag, digest);
        let newest = image.and_then(|image| self.unless_only_renamed(known, image)).map(Some);
        Answer { newest, asked, ask_again_in }
    }

    /// As Docker does, it speaks plain HTTP to a registry on loopback that has no TLS.
    fn list_tags(&mut self, known: &mut Known) -> Result<Vec<String>, Error> {
        let mut tags = self.ask(known, |repository| repository.tags());
        let is_unreachable =
            |tags: &Result<_, _>| matches!(tags, Err(Error::Transfer(fleet_http::Error::Unreachable { .. })));
        if is_unreachable(&tags) && is_loopback(&self.request.query.image) {
            known.speaks_plain_http = !known.speaks_plain_http;
            self.repository = None;
            tags = self.ask(known, |repository| repository.tags());
        }
        known.speaks_plain_http &= tags.is_ok();
        tags
    }

    /// Fleet finds the digest of one platform's image, and we that of the index, which serves every platform. That alone
    /// must not cause a commit and a rollout, so the earlier digest stays while the index lists it.
    fn unless_only_renamed(&mut self, known: &mut Known, found: Image) -> Result<Image, Error> {
        let previous = self.request.previous.as_ref();
        let Some(previous) = previous.filter(|previous| previous.tag == found.tag && previous.digest != found.digest)
        else {
            return Ok(found);
        };
        if !known.indexes.contains_key(&found.digest) {
            let index = self.ask(known, |repository| repository.manifest(&found.digest, ANY_MANIFEST))?;
            if known.indexes.len() >= MAX_INDEXES {
                known.indexes.clear();
            }
            let listed = index.content().manifests.into_iter().map(|listed| listed.digest);
            known.indexes.insert(found.digest.clone(), listed.collect());
        }
        let is_listed = known.indexes.get(&found.digest).is_some_and(|listed| listed.contains(&previous.digest));
        Ok(if is_listed { previous.clone() } else { found })
    }

    /// Sends nothing while the registry wants to be left alone, about whichever image it said so.
    fn ask<T>(&mut self, known: &Known, send: impl FnOnce(&mut Repository) -> Result<T, Error>) -> Result<T, Error> {
        let Request { query, access, .. } = self.request;
        let limited = (query.image.registry.clone(), access.authorization.clone());
        if let Some((Error::Transfer(refusal), since)) = self.pauses.lock().get(&limited)
            && let Some(refusal) = refusal.still_after(since.elapsed())
        {
            return Err(refusal.into());
        }
        let repository = match self.repository.take() {
            Some(repository) => repository,
            None => {
                let access = Access { plain_http: access.plain_http || known.speaks_plain_http, ..access.clone() };
                Repository::new(self.http, &Address::parse(&query.image.to_string(), &access)?, &access)
            }
        };
        let outcome = send(self.repository.insert(repository));
        if let Err(refusal) = &outcome
            && refusal.retry_after().is_some()
        {
            let mut pauses = self.pauses.lock();
            pauses.retain(|_, (refusal, since)| refusal.retry_after() > Some(since.elapsed()));
            pauses.insert(limited, (refusal.clone(), Instant::now()));
        }
        outcome
    }
}

/// By HEAD if the registry answers that, since Docker Hub counts each GET of a manifest as a pull.
fn digest_of(repository: &mut Repository, tag: &str) -> Result<String, Error> {
    let is_sha256 = |digest: &str| {
        digest
            .strip_prefix("sha256:")
            .is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    match repository.announced_digest(tag, ANY_MANIFEST) {
        Ok(Some(digest)) if is_sha256(&digest) => Ok(digest),
        Err(error) if error.retry_after().is_some() => Err(error),
        _ => Ok(repository.manifest(tag, ANY_MANIFEST)?.digest),
    }
}

fn is_loopback(image: &ImageName) -> bool {
    let with_port = image.registry.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
    let host = with_port.map_or(image.registry.as_str(), |(host, _)| host);
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    #[rstest]
    #[case("127.0.0.1:5000/web", true)]
    #[case("localhost/web", true)]
    #[case("[::1]/web", true)]
    #[case("[::1]:5000/web", true)]
    #[case("localhost.example.test/web", false)]
    #[case("10.0.0.1:5000/web", false)]
    fn only_loopback_may_go_without_tls_unasked(#[case] image: &str, #[case] expected: bool) {
        assert_eq!(super::is_loopback(&image.parse().unwrap()), expected);
    }
}
