//! SSH keys, as lines of a `.pub` or an `allowed_signers` file, and the signatures of `ssh-keygen -Y sign`.

use globset::Glob;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use ssh_key::{HashAlg, PublicKey, SshSig};

use crate::{Fault, KeyFault, Signer};

/// What git signs under. A signature for anything else, such as `file`, says nothing about a commit.
const NAMESPACE: &str = "git";
const NO_KEY: &str = "this is no SSH public key, line of allowed_signers or start of an armoured key";
const NO_CERTIFICATES: &str = "SSH certificates and their authorities are not supported; list the signers' own keys";

#[derive(Default)]
pub(crate) struct AllowedSigners(Vec<Line>);

struct Line {
    signer: Signer,
    is_revoked: bool,
    is_for_git: bool,
    valid_after: Option<Timestamp>,
    valid_before: Option<Timestamp>,
}

impl AllowedSigners {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes `[principals [options]] type key [comment]`. A key without principals or comment is named after `entry`.
    pub fn add(&mut self, entry: &str, line: &str, is_revoked: bool) -> Result<(), &'static str> {
        let words = split_outside_quotes(line, char::is_whitespace);
        let key_in = |pair: &[&str]| PublicKey::from_openssh(&pair.join(" ")).ok();
        let found = words.windows(2).enumerate().take(3).find_map(|(index, pair)| Some((index, key_in(pair)?)));
        let (index, key) = found.ok_or(NO_KEY)?;
        let comment = words[index + 2..].join(" ");
        let (principals, options) = match words[..index] {
            // Options without principals, as in authorized_keys, must not pass for a name.
            [only] if only.contains('=') || only == "cert-authority" => ("", only),
            [principals] | [principals @ ("@revoked" | "@cert-authority"), _] => (principals, ""),
            [principals, options] => (principals, options),
            _ => ("", ""),
        };
        if principals == "@cert-authority" || key.key_data().is_certificate() {
            return Err(NO_CERTIFICATES);
        }
        let names = [principals.trim_matches('"'), &comment];
        let name = names.into_iter().find(|name| !["", "*", "@revoked"].contains(name)).unwrap_or(entry);
        let mut line = Line {
            signer: Signer::new(name, key.fingerprint(HashAlg::Sha256).to_string()),
            is_revoked: is_revoked || principals == "@revoked",
            is_for_git: true,
            valid_after: None,
            valid_before: None,
        };
        for option in split_outside_quotes(options, |character| character == ',') {
            line.set(option)?;
        }
        self.0.push(line);
        Ok(())
    }

    pub fn verify(&self, payload: &[u8], armoured: &[u8], now: Timestamp) -> Result<Signer, Fault> {
        let signature = SshSig::from_pem(armoured).map_err(|_| Fault::Damaged)?;
        if signature.public_key().is_certificate() {
            return Err(Fault::Unsupported("an SSH certificate"));
        }
        let key = PublicKey::from(signature.public_key().clone());
        let signer = self.signer(&key.fingerprint(HashAlg::Sha256).to_string(), now)?;
        match key.verify(NAMESPACE, payload, &signature) {
            Ok(()) => Ok(signer),
            Err(ssh_key::Error::Namespace) => Err(Fault::Transplanted(signer)),
            Err(_) => Err(Fault::Altered(signer)),
        }
    }

    /// A key may be on several lines. One that allows it is enough, unless another revokes it.
    pub fn signer(&self, fingerprint: &str, now: Timestamp) -> Result<Signer, Fault> {
        let lines: Vec<_> = self.0.iter().filter(|line| line.signer.fingerprint == fingerprint).collect();
        let allowing = lines.iter().find(|line| line.fault(now).is_none());
        let line = allowing.or(lines.first()).ok_or_else(|| Fault::UnknownKey(fingerprint.to_owned()))?;
        let is_revoked = lines.iter().any(|line| line.is_revoked);
        match if is_revoked { Some(KeyFault::Revoked) } else { line.fault(now) } {
            Some(fault) => Err(Fault::UnusableKey(line.signer.clone(), fault)),
            None => Ok(line.signer.clone()),
        }
    }
}

impl Line {
    fn set(&mut self, option: &str) -> Result<(), &'static str> {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim_matches('"');
        match name.to_lowercase().as_str() {
            "namespaces" => self.is_for_git = lists_git(value),
            "valid-after" => self.valid_after = Some(parse_time(value)?),
            "valid-before" => self.valid_before = Some(parse_time(value)?),
            "cert-authority" => return Err(NO_CERTIFICATES),
            _ => return Err("the options of a key are namespaces, valid-after and valid-before"),
        }
        Ok(())
    }

    /// Unlike git, this goes by the present and not by the commit's date, which whoever holds an old key can choose.
    fn fault(&self, now: Timestamp) -> Option<KeyFault> {
        match (self.valid_after, self.valid_before) {
            _ if self.is_revoked => Some(KeyFault::Revoked),
            _ if !self.is_for_git => Some(KeyFault::NotForSigning),
            (_, Some(end)) if end < now => Some(KeyFault::Expired(end)),
            (Some(start), _) if now < start => Some(KeyFault::NotYetValid(start)),
            _ => None,
        }
    }
}

/// `patterns` is one of OpenSSH's lists, in which an entry with `!` wins.
fn lists_git(patterns: &str) -> bool {
    let matches = |pattern: &str| Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(NAMESPACE));
    let is_excluded = patterns.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(matches);
    !is_excluded && patterns.split(',').any(matches)
}

/// `YYYYMMDD[HHMM[SS]][Z]`, always in UTC.
fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    const BAD_TIME: &str = "write a time as YYYYMMDD, YYYYMMDDHHMM or YYYYMMDDHHMMSS";
    let digits = text.trim_end_matches(['Z', 'z']).trim_end_matches("UTC");
    if ![8, 12, 14].contains(&digits.len()) {
        return Err(BAD_TIME);
    }
    let time = DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).map_err(|_| BAD_TIME)?;
    // jiff's range ends two days before the year 9999 does, which is how people write "never".
    Ok(Offset::UTC.to_timestamp(time).unwrap_or(Timestamp::MAX))
}

fn split_outside_quotes(text: &str, is_separator: impl Fn(char) -> bool) -> Vec<&str> {
    let mut is_quoted = false;
    let splits = |character: char| {
        is_quoted ^= character == '"';
        !is_quoted && is_separator(character)
    };
    text.split(splits).filter(|part| !part.is_empty()).collect()
}
