//! The name of an image, as Docker reads it.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

const DOCKER_HUB: &str = "docker.io";
/// The name by which Fleet's status and Docker's configuration know it.
const DOCKER_HUB_INDEX: &str = "index.docker.io";

/// An image with all that its name implies: `nginx` is `docker.io/library/nginx`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageName {
    /// A host in lower case, with any port.
    pub registry: String,
    pub repository: String,
}

/// An image as it is written: `NAME[:TAG][@DIGEST]`.
pub(super) struct Reference<'a> {
    pub name: &'a str,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> Reference<'a> {
    pub fn of(text: &'a str) -> Self {
        let (tagged, digest) = text.split_once('@').map_or((text, None), |(tagged, digest)| (tagged, Some(digest)));
        match tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((name, tag)) => Self { name, tag: Some(tag), digest },
            None => Self { name: tagged, tag: None, digest },
        }
    }
}

impl ImageName {
    /// The one spelling of a registry that has several.
    pub fn registry_named(host: &str) -> String {
        let host = host.to_ascii_lowercase();
        match host.strip_suffix(":443").unwrap_or(&host) {
            DOCKER_HUB_INDEX | "registry-1.docker.io" => DOCKER_HUB.to_owned(),
            host => host.to_owned(),
        }
    }

    /// As Fleet writes it into status and files.
    pub fn canonical(&self) -> String {
        let registry = if self.registry == DOCKER_HUB { DOCKER_HUB_INDEX } else { &self.registry };
        format!("{registry}/{}", self.repository)
    }
}

impl FromStr for ImageName {
    type Err = &'static str;

    /// A tag or digest is passed over, as on Fleet. The error leaves the text out, since it may hold a password.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        static SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
            let host = r"([a-z0-9]([a-z0-9.-]*[a-z0-9])?|\[[0-9a-f:]+\])(:[0-9]{1,5})?";
            let part = "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*";
            Regex::new(&format!("^{host}(/{part})+$")).expect("the pattern is valid")
        });
        let Reference { name, digest, .. } = Reference::of(text);
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (host, path) = name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, name));
        let registry = Self::registry_named(host);
        let library = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        let image = Self { registry, repository: format!("{library}{path}") };
        // Without this, `user:password@host/name` would pass for the image `user`.
        let is_digest = |digest: &str| digest.starts_with("sha") && !digest.contains('/');
        if !SYNTAX.is_match(&image.to_string()) || !digest.is_none_or(is_digest) {
            return Err("must be a name such as registry.example.com/team/web, in lower case and without a scheme");
        }
        Ok(image)
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.registry, self.repository)
    }
}
