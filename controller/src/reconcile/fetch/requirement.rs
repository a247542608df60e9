//! The signatures that a source must have, from its own `verify` and from the Policies of its namespace.

use std::sync::Arc;

use fleet_bundle::policy::Rules;
use fleet_crds::condition::reason::{INVALID_SPEC, UNVERIFIED};
use fleet_crds::{GitRepoSpec, HelmOpSpec, VerificationPolicy};
use fleet_signatures::{KeyError, Keys, Owner, Purpose, Requirement};
use jiff::Timestamp;

use super::Fetcher;
use super::progress::SyncError;
use super::secrets::data_of;
use crate::index::source_key::SourceKey;

/// It is loaded anew for each sync, which a change of a Secret or Policy brings about.
pub struct Required {
    /// A list of keys that cannot be used is part of it, and trusts nobody.
    pub requirement: Arc<Requirement>,
    /// Why nothing can be verified.
    pub error: Option<SyncError>,
}

struct Loader<'a> {
    fetcher: &'a Fetcher,
    source: &'a SourceKey,
    rules: Rules,
    requirement: Requirement,
    error: Option<SyncError>,
}

impl Required {
    pub async fn of_git_repo(fetcher: &Fetcher, source: &SourceKey, spec: &GitRepoSpec) -> Self {
        let own = spec.verify.clone().unwrap_or_default();
        let rules = fetcher.context.rules(&source.key.namespace);
        let requires_tag = own.require_signed_tag || rules.verification().any(|(_, rule)| rule.require_signed_tag);
        let requirement = Requirement::new(Timestamp::now(), requires_tag);
        let mut loader = Loader { fetcher, source, rules, requirement, error: None };
        loader.add_policies(Purpose::Git, "gitKeys", |rule| &rule.git_keys);
        loader.add_policies(Purpose::Charts, "chartKeys", |rule| &rule.chart_keys);
        loader.add_secret(Purpose::Git, "verify.secretName", &own.secret_name).await;
        loader.add_secret(Purpose::Charts, "verify.chartSecretName", &own.chart_secret_name).await;
        if requires_tag && !loader.requirement.covers_git() {
            loader.refuse_spec("requireSignedTag, here or in a Policy, needs keys: set verify.secretName");
        } else if spec.verify.is_some() && own == Default::default() {
            loader.refuse_spec("verify requires nothing: set its secretName or chartSecretName");
        }
        loader.finish()
    }

    pub async fn of_helm_op(fetcher: &Fetcher, source: &SourceKey, spec: &HelmOpSpec) -> Self {
        let rules = fetcher.context.rules(&source.key.namespace);
        let requirement = Requirement::new(Timestamp::now(), false);
        let mut loader = Loader { fetcher, source, rules, requirement, error: None };
        loader.add_policies(Purpose::Charts, "chartKeys", |rule| &rule.chart_keys);
        match spec.verify.as_ref().map(|own| own.secret_name.as_str()) {
            Some("") => loader.refuse_spec("verify requires nothing: set its secretName"),
            Some(name) => loader.add_secret(Purpose::Charts, "verify.secretName", name).await,
            None => {}
        }
        loader.finish()
    }

    /// False during an outage, which says nothing about whom the keys trust.
    pub fn is_known(&self) -> bool {
        self.error.as_ref().is_none_or(|error| !error.transient)
    }
}

impl Loader<'_> {
    /// The keys of all Policies are one list.
    fn add_policies(&mut self, purpose: Purpose, field: &str, keys_of: fn(&VerificationPolicy) -> &Vec<String>) {
        let mut policies = Vec::new();
        let mut entries = Vec::new();
        for (policy, rule) in self.rules.verification().filter(|(_, rule)| !keys_of(rule).is_empty()) {
            policies.push(format!("{policy:?}"));
            let named = |(index, text): (usize, &String)| (format!("{field}[{index}] of {policy}"), text.clone());
            entries.extend(keys_of(rule).iter().enumerate().map(named));
        }
        if !entries.is_empty() {
            let keys = Keys::parse(entries.iter().map(|(name, text)| (name.as_str(), text.as_bytes())), purpose);
            self.add(purpose, Owner::Policy, format!("the Policy {}", policies.join(" and ")), keys);
        }
    }

    async fn add_secret(&mut self, purpose: Purpose, field: &str, name: &str) {
        if name.is_empty() {
            return;
        }
        let keys = match self.fetcher.secrets.named(self.source, field, name).await {
            Ok(secret) => Keys::parse(data_of(&secret).iter().map(|(name, bytes)| (&**name, &**bytes)), purpose),
            Err(mut error) => {
                error.problem.reason = UNVERIFIED.into();
                self.error.get_or_insert(error);
                Ok(Keys::default())
            }
        };
        self.add(purpose, Owner::Source, format!("the Secret {name:?}"), keys);
    }

    fn add(&mut self, purpose: Purpose, owner: Owner, place: String, keys: Result<Keys, KeyError>) {
        if let Err(cause) = &keys {
            self.error.get_or_insert(SyncError::new(UNVERIFIED, format!("{place} cannot be used: {cause}")));
        }
        self.requirement.add(purpose, owner, place, keys.unwrap_or_default());
    }

    fn refuse_spec(&mut self, message: &str) {
        self.error.get_or_insert(SyncError::new(INVALID_SPEC, message));
    }

    fn finish(self) -> Required {
        Required { requirement: Arc::new(self.requirement), error: self.error }
    }
}
