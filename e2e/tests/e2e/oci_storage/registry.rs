//! The CNCF's registry with TLS, and with one account for the hub and two for agents.

use std::fs;
use std::path::PathBuf;

use fleet_crds::labels::secret_type::OCI_STORAGE;
use fleet_e2e::*;

use crate::sources::registry::{serve, with_tls_and_accounts};

pub const WRITE_PASSWORD: &str = "hub-password";
/// With bcrypt. Each password is the account's name and `-password`.
const HTPASSWD: &str = "hub:$2b$04$u.5X9ZWTlE61eMYL0JvkK.9LL0nfY6c1CY91aLwPDGDXmNExyt/du
agent:$2b$04$u5aFgJYTaurEM363f6IuOeATWGPf1dZcDxGbV6SDON.eLR/imVXPW
next:$2b$04$RliRXvMwL2pGy4mJhArO0O/xjuWDS8eGufd.tk/bBkNw/B0CUjHY6
";

pub struct Registry {
    pub process: Process,
    port: Port,
    folder: PathBuf,
}

impl Registry {
    pub fn start(allows_deletion: bool) -> Self {
        let folder = world().scratch();
        let port = Port::reserve().unwrap();
        let mut settings = with_tls_and_accounts(&folder, HTPASSWD);
        settings["storage"] = json!({"delete": {"enabled": allows_deletion}});
        Self { process: serve(&folder, &port, &settings), port, folder }
    }

    pub fn reference(&self) -> String {
        format!("{}/fleet", self.port)
    }

    /// A Secret for this registry.
    pub fn secret(&self) -> Value {
        json!({"type": OCI_STORAGE, "stringData": {
            "reference": self.reference(),
            "username": "hub",
            "password": WRITE_PASSWORD,
            "agentUsername": "agent",
            "agentPassword": "agent-password",
            "cacerts": fs::read_to_string(self.folder.join("authority.pem")).unwrap(),
        }})
    }

    pub fn has(&self, id: &str) -> bool {
        self.tag(id).exists()
    }

    pub fn lose(&self, id: &str) {
        fs::remove_dir_all(self.tag(id)).unwrap();
    }

    /// Replaces text in the artifact's files where the registry keeps them, which it does not notice.
    pub fn alter(&self, id: &str, text: &str, replacement: &str) {
        let digits = &id["s-".len()..];
        let blobs = fs::read_dir(self.folder.join("data/docker/registry/v2/blobs/sha256").join(&digits[..2])).unwrap();
        let blob = blobs.flatten().find(|blob| blob.file_name().to_string_lossy().starts_with(digits)).unwrap();
        let file = blob.path().join("data");
        fs::write(&file, fs::read_to_string(&file).unwrap().replace(text, replacement)).unwrap();
    }

    fn tag(&self, id: &str) -> PathBuf {
        self.folder.join(format!("data/docker/registry/v2/repositories/fleet/{id}/_manifests/tags/latest"))
    }
}
