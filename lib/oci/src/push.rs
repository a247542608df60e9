//! Writing to a repository: blobs and manifests, and the deletion of a manifest.

use crate::connection::{Body, Method};
use crate::{Error, Repository, digest_of};

impl Repository<'_> {
    /// Uploads a blob in one piece.
    pub fn push_blob(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let uploads = self.url("blobs/uploads/")?;
        let begun = self.send(Method::Post, &uploads, "*/*")?.success()?;
        let named = begun.header("location").and_then(|location| begun.url().join(location).ok());
        let mut url = named.ok_or_else(|| self.fault("names no address for an upload"))?;
        if self.base().scheme() == "https" && url.scheme() != "https" {
            // A registry behind a proxy that ends TLS may not know that it is reached by HTTPS.
            if url.host() != self.base().host() || url.set_scheme("https").is_err() {
                return Err(self.fault("asks for an upload over plain HTTP"));
            }
        }
        url.query_pairs_mut().append_pair("digest", &digest_of(bytes));
        let body = Body { media_type: "application/octet-stream", bytes };
        self.send(Method::Put(body), &url, "*/*")?.success()?;
        Ok(())
    }

    /// Its blobs must have been pushed.
    pub fn push_manifest(&mut self, tag: &str, media_type: &str, bytes: &[u8]) -> Result<(), Error> {
        let url = self.manifest_url(tag)?;
        self.send(Method::Put(Body { media_type, bytes }), &url, "*/*")?.success()?;
        Ok(())
    }

    /// Deletes a manifest with its tags, unless it is gone. The registry collects the blobs in its own time.
    pub fn delete_manifest(&mut self, digest: &str) -> Result<(), Error> {
        let url = self.manifest_url(digest)?;
        let response = self.send(Method::Delete, &url, "*/*")?;
        if response.status() != 404 {
            response.success()?;
        }
        Ok(())
    }
}
