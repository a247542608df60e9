//! The manifests that name another as their subject, such as its signatures.

use crate::connection::Method;
use crate::pull::next_page;
use crate::{ANY_MANIFEST, Descriptor, Error, ManifestContent, Repository};

const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MAX_PAGES: usize = 10;
/// How registries answer that lack the referrers API.
const NO_SUCH_API: [u16; 4] = [400, 404, 405, 406];

impl Repository<'_> {
    /// Those that the referrers API lists. Empty if the registry has none.
    pub fn referrers(&mut self, digest: &str) -> Result<Vec<Descriptor>, Error> {
        let mut referrers = Vec::new();
        let mut url = self.url_of_digest("referrers", digest)?;
        for _ in 0..MAX_PAGES {
            let response = self.send(Method::Get, &url, INDEX)?;
            if NO_SUCH_API.contains(&response.status()) {
                break;
            }
            let next = response.header_lines("link").find_map(next_page).and_then(|next| url.join(next).ok());
            referrers.extend(self.json::<ManifestContent>(response)?.manifests);
            match next {
                Some(next) if next.origin() == url.origin() => url = next,
                _ => break,
            }
        }
        Ok(referrers)
    }

    /// Those that clients list under a tag where that API is lacking. They stay there when a registry gains it.
    pub fn referrers_by_tag(&mut self, digest: &str) -> Result<Vec<Descriptor>, Error> {
        let index = self.find_manifest(&digest.replace(':', "-"), ANY_MANIFEST)?;
        Ok(index.map(|index| index.content().manifests).unwrap_or_default())
    }
}
