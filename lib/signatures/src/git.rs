//! Where git puts the signature of a commit or a tag, and what that covers (gitformat-signature(5)).

use jiff::Timestamp;

use crate::{Fault, Keys, Signer};

const SSH: &[u8] = b"-----BEGIN SSH SIGNATURE-----";
const OPENPGP: [&[u8]; 2] = [b"-----BEGIN PGP SIGNATURE-----", b"-----BEGIN PGP MESSAGE-----"];
const X509: &[u8] = b"-----BEGIN SIGNED MESSAGE-----";

/// A commit and the tag that led to it, each as `git cat-file` prints it.
#[derive(Clone, Copy)]
pub struct GitObjects<'a> {
    pub commit_id: &'a str,
    pub commit: &'a [u8],
    /// The tag that was asked for, without `refs/tags/`.
    pub tag_name: Option<&'a str>,
    /// `None` also for a lightweight tag.
    pub tag: Option<&'a [u8]>,
}

pub(crate) struct Signed {
    payload: Vec<u8>,
    signature: Vec<u8>,
}

impl Signed {
    /// The signature is the header `gpgsig`. One for the other hash algorithm, `gpgsig-sha256`, is not signed either.
    pub fn commit(object: &[u8]) -> Option<Self> {
        let mut signed = Self { payload: Vec::new(), signature: Vec::new() };
        let mut lines = lines(object);
        let mut header: &[u8] = b"";
        for line in lines.by_ref() {
            let value = line.strip_prefix(b" ").unwrap_or_else(|| {
                header = line;
                line.strip_prefix(b"gpgsig ").unwrap_or(line)
            });
            if header.starts_with(b"gpgsig ") {
                signed.signature.extend(value);
            } else if !header.starts_with(b"gpgsig-sha256 ") {
                signed.payload.extend(line);
            }
            if line == b"\n" {
                break;
            }
        }
        signed.payload.extend(lines.flatten());
        (!signed.signature.is_empty()).then_some(signed)
    }

    /// The signature follows the message.
    pub fn tag(object: &[u8]) -> Option<Self> {
        let lines: Vec<_> = lines(object).collect();
        let starts_signature = |line: &&[u8]| OPENPGP.iter().chain([&SSH, &X509]).any(|start| line.starts_with(start));
        let (payload, signature) = lines.split_at(lines.iter().rposition(starts_signature)?);
        Some(Self { payload: payload.concat(), signature: signature.concat() })
    }

    /// The name that a tag gives itself. Whoever can push can put the tag under any other.
    pub fn tag_name(&self) -> String {
        let mut headers = lines(&self.payload).take_while(|line| *line != b"\n");
        let name = headers.find_map(|line| line.strip_prefix(b"tag ")).unwrap_or_default();
        String::from_utf8_lossy(name.trim_ascii_end()).into_owned()
    }

    pub fn verify(&self, keys: &Keys, now: Timestamp) -> Result<Signer, Fault> {
        let Self { payload, signature } = self;
        if signature.starts_with(SSH) {
            keys.ssh.verify(payload, signature, now)
        } else if OPENPGP.iter().any(|start| signature.starts_with(start)) {
            keys.openpgp.verify(payload, signature, now)
        } else if signature.starts_with(X509) {
            Err(Fault::Unsupported("an X.509 certificate"))
        } else {
            Err(Fault::Damaged)
        }
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}
