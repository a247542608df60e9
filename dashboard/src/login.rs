//! Who a request is from, by the word of the login proxy.
//!
//! Anybody who reaches the port can send the headers that name a user. They count only beside a secret that the proxy
//! alone has.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use subtle::ConstantTimeEq;

const SECRET_HEADER: &str = "x-fleet-proxy-secret";
const SHORTEST_SECRET: usize = 32;
/// Kubernetes keeps these names for its own accounts, and `system:masters` passes by RBAC altogether.
const RESERVED_PREFIX: &str = "system:";

pub struct Login {
    /// The dashboard's own credentials, with which it impersonates each user.
    pub config: kube::Config,
    pub secret: String,
    pub user_header: HeaderName,
    pub groups_header: HeaderName,
    /// Put before each name, as the API server's own login may do.
    pub user_prefix: String,
    pub group_prefix: String,
    /// If there are any, other groups are left out. They have the prefix.
    pub groups: Vec<String>,
}

/// A user and their groups, as Kubernetes names them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub user: String,
    pub groups: BTreeSet<String>,
}

impl Login {
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            self.secret.len() >= SHORTEST_SECRET && self.secret.bytes().all(|byte| byte.is_ascii_graphic()),
            "the proxy's secret must be one word of at least {SHORTEST_SECRET} characters; try `openssl rand -hex 32`"
        );
        Ok(())
    }

    /// The error says why the request is refused.
    pub(crate) fn identify(&self, headers: &HeaderMap) -> Result<Identity, &'static str> {
        let offered = headers.get(SECRET_HEADER).map_or(&[][..], |value| value.as_bytes());
        if !bool::from(offered.ct_eq(self.secret.as_bytes())) {
            return Err("The request did not come through the login proxy.");
        }
        // A proxy that adds its header, and does not replace the browser's, would let a user name themselves.
        let Some(user) = only_value(headers, &self.user_header)?.filter(|user| !user.is_empty()) else {
            return Err("The login proxy named no user.");
        };
        let user = format!("{}{user}", self.user_prefix);
        if user.starts_with(RESERVED_PREFIX) {
            return Err("The dashboard acts for no user whose name begins with \"system:\".");
        }
        let listed = only_value(headers, &self.groups_header)?.unwrap_or_default();
        let groups = listed
            .split(',')
            .map(str::trim)
            .filter(|group| !group.is_empty())
            .map(|group| format!("{}{group}", self.group_prefix))
            .filter(|group| !group.starts_with(RESERVED_PREFIX))
            .filter(|group| self.groups.is_empty() || self.groups.contains(group))
            .collect();
        Ok(Identity { user, groups })
    }

    pub(crate) fn client_for(&self, identity: &Identity) -> kube::Result<kube::Client> {
        let mut config = self.config.clone();
        // kube's own settings take only ASCII, while Kubernetes takes any name.
        let groups = identity.groups.iter().map(|group| ("impersonate-group", group));
        for (header, name) in [("impersonate-user", &identity.user)].into_iter().chain(groups) {
            let value =
                HeaderValue::from_bytes(name.as_bytes()).map_err(|error| kube::Error::HttpError(error.into()))?;
            config.headers.push((HeaderName::from_static(header), value));
        }
        config.auth_info.impersonate = None;
        config.auth_info.impersonate_groups = None;
        config.auth_info.impersonate_uid = None;
        config.auth_info.impersonate_user_extra = None;
        fleet_runtime::plain_client(config)
    }
}

fn only_value<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<&'a str>, &'static str> {
    let mut values = headers.get_all(name).iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err("The login proxy must send the user and the groups in one header each.");
    }
    let text = str::from_utf8(value.as_bytes()).map_err(|_| "The login proxy sent a name that is not UTF-8.")?;
    Ok(Some(text.trim()))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const SECRET: &str = "x-fleet-proxy-secret: right";

    fn login() -> Login {
        Login {
            config: kube::Config::new("http://127.0.0.1".parse().unwrap()),
            secret: "right".into(),
            user_header: HeaderName::from_static("user"),
            groups_header: HeaderName::from_static("groups"),
            user_prefix: String::new(),
            group_prefix: String::new(),
            groups: Vec::new(),
        }
    }

    fn identify(login: &Login, lines: &[&str]) -> Option<String> {
        let headers = lines.iter().map(|line| line.split_once(": ").unwrap());
        let headers = headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let Identity { user, groups } = login.identify(&headers).ok()?;
        Some(format!("{user} in {}", Vec::from_iter(groups).join("+")))
    }

    #[rstest]
    #[case::with_groups(&[SECRET, "user: ana", "groups: red, blue,"], Some("ana in blue+red"))]
    #[case::without_the_secret(&["user: ana"], None)]
    #[case::with_part_of_it(&["x-fleet-proxy-secret: righ", "user: ana"], None)]
    #[case::nobody(&[SECRET, "user: "], None)]
    #[case::two_users(&[SECRET, "user: ben", "user: ana"], None)]
    #[case::two_lists_of_groups(&[SECRET, "user: ana", "groups: admins", "groups: red"], None)]
    #[case::a_system_user(&[SECRET, "user:  system:admin"], None)]
    #[case::a_system_group(&[SECRET, "user: ana", "groups: red, system:masters"], Some("ana in red"))]
    fn only_the_proxy_names_a_user(#[case] headers: &[&str], #[case] expected: Option<&str>) {
        assert_eq!(identify(&login(), headers).as_deref(), expected);
    }

    #[test]
    fn names_get_their_prefixes_and_groups_can_be_limited() {
        let groups = vec!["sso:red".to_owned()];
        let login = Login { user_prefix: "oidc:".into(), group_prefix: "sso:".into(), groups, ..login() };
        assert_eq!(identify(&login, &[SECRET, "user: ana", "groups: red,blue"]).unwrap(), "oidc:ana in sso:red");
    }

    #[test]
    fn a_short_secret_is_refused() {
        assert!(login().check().is_err());
        assert!(Login { secret: "a".repeat(SHORTEST_SECRET), ..login() }.check().is_ok());
    }
}
