//! Reading from a repository: its tags, manifests and blobs.

use fleet_http::{Response, compression, server_of};
use serde::Deserialize;
use url::Url;

use crate::connection::{self, Method};
use crate::{Error, Manifest, Repository, digest, digest_of, is_digest};

const MAX_TAG_PAGES: usize = 200;

impl Repository<'_> {
    /// All tags, from every page of the list.
    pub fn tags(&mut self) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }
        let mut tags = Vec::new();
        let mut url = self.url("tags/list")?;
        for _ in 0..MAX_TAG_PAGES {
            let response = self.send(Method::Get, &url, "application/json")?;
            let next = response.header_lines("link").find_map(next_page).map(|next| url.join(next));
            tags.extend(self.json::<Page>(response)?.tags.unwrap_or_default());
            match next {
                None => return Ok(tags),
                Some(Ok(next)) if next.origin() == url.origin() => url = next,
                Some(_) => return Err(self.fault("continues its list of tags on another server")),
            }
        }
        Err(Error::TooManyTags { server: server_of(self.base()) })
    }

    /// The manifest in one of the accepted media types. One that is asked for by its digest is checked against that.
    pub fn manifest(&mut self, tag_or_digest: &str, accepted: &[&str]) -> Result<Manifest, Error> {
        let response = self.ask_for_manifest(Method::Get, tag_or_digest, accepted)?;
        read_manifest(response, tag_or_digest)
    }

    /// As [`Self::manifest`], but `None` if the registry has no such manifest.
    pub fn find_manifest(&mut self, tag_or_digest: &str, accepted: &[&str]) -> Result<Option<Manifest>, Error> {
        let response = self.ask_for_manifest(Method::Get, tag_or_digest, accepted)?;
        if response.status() == 404 {
            return Ok(None);
        }
        read_manifest(response, tag_or_digest).map(Some)
    }

    /// The digest that the registry names for a manifest, if it names one. This is a HEAD request, which Docker Hub
    /// does not count against its limit, and which not every server answers.
    pub fn announced_digest(&mut self, tag_or_digest: &str, accepted: &[&str]) -> Result<Option<String>, Error> {
        let response = self.ask_for_manifest(Method::Head, tag_or_digest, accepted)?.success()?;
        Ok(response.header("docker-content-digest").map(str::to_owned))
    }

    /// A blob of at most `limit` bytes, checked against its digest.
    pub fn blob(&mut self, digest: &str, limit: u64) -> Result<Vec<u8>, Error> {
        let url = self.blob_url(digest)?;
        let bytes = self.send(Method::Get, &url, "*/*")?.success()?.bytes(limit)?;
        let Err(mismatch) = digest::verify(&bytes, digest) else { return Ok(bytes) };
        // A server may have compressed it for the way.
        let plain = compression::plain(&bytes, limit).ok();
        plain.filter(|plain| digest::verify(plain, digest).is_ok()).ok_or(mismatch)
    }

    pub fn blob_url(&self, digest: &str) -> Result<Url, Error> {
        self.url_of_digest("blobs", digest)
    }

    pub fn manifest_url(&self, tag_or_digest: &str) -> Result<Url, Error> {
        if is_digest(tag_or_digest) {
            return self.url_of_digest("manifests", tag_or_digest);
        }
        // Anything else could lead to another path of the registry.
        let is_in_tags = |letter: char| letter.is_ascii_alphanumeric() || "_.-".contains(letter);
        if tag_or_digest.starts_with('.') || !tag_or_digest.chars().all(is_in_tags) {
            return Err(Error::BadAddress(format!("{}:{tag_or_digest}", self.name())));
        }
        self.url(&format!("manifests/{tag_or_digest}"))
    }

    pub(crate) fn url_of_digest(&self, kind: &str, digest: &str) -> Result<Url, Error> {
        if !digest::is_supported(digest) {
            return Err(self.fault("gives a manifest whose digests are neither SHA-256 nor SHA-512"));
        }
        self.url(&format!("{kind}/{digest}"))
    }

    fn ask_for_manifest(&mut self, method: Method, tag_or_digest: &str, accepted: &[&str]) -> Result<Response, Error> {
        let url = self.manifest_url(tag_or_digest)?;
        self.send(method, &url, &accepted.join(", "))
    }
}

fn read_manifest(response: Response, tag_or_digest: &str) -> Result<Manifest, Error> {
    let bytes = connection::text(response)?;
    if is_digest(tag_or_digest) {
        digest::verify(&bytes, tag_or_digest)?;
    }
    Ok(Manifest { digest: digest_of(&bytes), bytes })
}

/// The address of the link with `rel="next"` in a line of the header `Link`.
pub(crate) fn next_page(line: &str) -> Option<&str> {
    let mut links = line.split('<').filter_map(|link| link.split_once('>'));
    let is_next = |parameters: &str| !parameters.contains("rel=") || parameters.contains("next");
    links.find(|(_, parameters)| is_next(parameters)).map(|(address, _)| address)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(r#"</first>; rel="prev", </third>; rel="next""#, Some("/third"))]
    #[case("</second>", Some("/second"))]
    #[case(r#"</first>; rel="prev""#, None)]
    fn only_the_next_page_is_followed(#[case] line: &str, #[case] expected: Option<&str>) {
        assert_eq!(next_page(line), expected);
    }
}
