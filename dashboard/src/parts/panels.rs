//! Smaller panels that several pages share.

use std::cmp::Reverse;

use fleet_crds::{Bundle, Cluster, Key};
use fleet_explain::{Kind, Origin, Subject, Targeting, VerdictCounts};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use maud::{Markup, html};

use super::{View, badge, brief, progress, section};
use crate::address;

const EVENTS_SHOWN: usize = 8;
const PARTITIONS_SHOWN: usize = 12;
const LISTED: usize = 30;

/// `attributes` are the `dt` and `dd` elements.
pub fn attributes(title: &str, attributes: Markup) -> Markup {
    section(title, None, html! { dl.card.padded.attributes { (attributes) } })
}

pub fn origin_facts(view: &View<'_>, origin: &Origin) -> Markup {
    html! {
        dt { "From" } dd { (origin.address) br; span.muted { (origin.follows) } }
        @if !origin.version.is_empty() {
            dt { @if origin.author.is_empty() { "Version" } @else { "Commit" } }
            dd #commit { (view.version(origin)) }
        }
        @for signature in &origin.signatures { dt { "Signed" } dd { (signature.in_words()) } }
    }
}

/// Where a bundle comes from, and so where to fix it.
pub fn bundle_facts(view: &View<'_>, key: &Key, bundle: &Bundle) -> Markup {
    let source = view.snapshot.source_of(key);
    html! {
        @if let Some(subject) = &source {
            dt { (subject.kind) } dd { (view.link(subject.kind, &subject.key)) }
            @if let Some(origin) = view.snapshot.origin_of_bundle(key) { (origin_facts(view, &origin)) }
        } @else {
            dt { "From" } dd { "applied directly, with no GitRepo or HelmOp" }
        }
        @if let Some(folder) = fleet_explain::folder_of(bundle) { dt { "Folder" } dd { code { (folder) } } }
    }
}

pub fn agent_facts(view: &View<'_>, cluster: &Cluster) -> Markup {
    let agent = &cluster.status.agent;
    html! {
        dt { "Last contact" } dd { @if let Some(seen) = &agent.last_seen { (view.ago(seen.0)) } @else { "never" } }
        @if agent.last_seen.is_some() {
            dt { "Agent" } dd { @if agent.version.is_empty() { "Fleet's, version not reported" } @else { (brief(&agent.version, 100)) } }
        }
        @if !agent.kubernetes_version.is_empty() { dt { "Kubernetes" } dd { (brief(&agent.kubernetes_version, 100)) } }
    }
}

/// Each label leads to the others of its kind that have it.
pub fn label_facts(view: &View<'_>, subject: &Subject, list: &str) -> Markup {
    let labels: Vec<_> =
        view.snapshot.labels(subject).take(LISTED).map(|(name, value)| format!("{name}={value}")).collect();
    html! {
        @if !labels.is_empty() {
            dt { "Labels" }
            dd.chips { @for label in labels { a href={ (list) (address::Filters { q: label.clone(), ..Default::default() }.query()) } { (label) } } }
        }
    }
}

/// The bundles that this one waits for, with their verdict on one cluster or on all.
pub fn dependencies(view: &View<'_>, key: &Key, bundle: &Bundle, cluster: Option<&Key>) -> Markup {
    let snapshot = view.snapshot;
    let found = snapshot.dependencies(key, bundle);
    let named =
        bundle.spec.depends_on.iter().map(|dependency| dependency.name.as_str()).filter(|name| !name.is_empty());
    let missing = named.filter(|name| found.iter().all(|(key, _)| *key.name != **name));
    let verdict = |key, bundle| match cluster {
        Some(cluster) => {
            Targeting::new(snapshot).placement(key, bundle, cluster).ok().map(|placement| placement.verdict)
        }
        None => snapshot.status(&Subject::new(Kind::Bundle, key)).map(|status| status.verdict),
    };
    html! {
        @if !bundle.spec.depends_on.is_empty() {
            (section("Depends on", None, html! {
                ul.card.rows {
                    @for name in missing.take(LISTED) { li { div.between { span { (name) } span.badge.failed { "No such bundle" } } } }
                    @for (key, bundle) in found.iter().take(LISTED) {
                        li { div.between {
                            (view.link(Kind::Bundle, key))
                            @if let Some(verdict) = verdict(key, bundle) { (badge(verdict)) } @else { span.badge.unused { "Not for this cluster" } }
                        } }
                    }
                    @if found.is_empty() && bundle.spec.depends_on.iter().all(|dependency| dependency.name.is_empty()) {
                        li { "No bundle matches its selector." }
                    }
                }
            }))
        }
    }
}

/// The stages of a bundle's rollout, in order; nothing if it has only one.
pub fn partitions(bundle: &Bundle) -> Markup {
    let partitions = &bundle.status.partitions;
    html! {
        @if partitions.len() > 1 {
            ol.partitions {
                @for partition in partitions.iter().take(PARTITIONS_SHOWN) {
                    li.between {
                        span {
                            (brief(&partition.name, 80))
                            @if partition.unavailable > partition.max_unavailable { " " span.mark.warning.muted { "over its limit" } }
                        }
                        (progress(&VerdictCounts::of_summary(&partition.summary)))
                    }
                }
                @if partitions.len() > PARTITIONS_SHOWN { li.muted { "and " (partitions.len() - PARTITIONS_SHOWN) " more partitions" } }
            }
        }
    }
}

/// The latest Events about a subject, or about any source or cluster.
pub fn recent_changes(view: &View<'_>, about: Option<&Subject>) -> Markup {
    let mut events = Vec::new();
    for event in view.snapshot.events.values() {
        // The name is the cheapest to compare, and there are many events.
        if about.is_some_and(|about| event.involved_object.name.as_deref() != Some(&about.key.name)) {
            continue;
        }
        if let (Some(time), Some(subject)) = (time_of(event), subject_of(event))
            && about.map_or(subject.kind != Kind::Bundle, |about| *about == subject)
        {
            events.push((time, subject, event));
        }
    }
    events.sort_by_key(|(time, ..)| Reverse(*time));
    html! {
        @if !events.is_empty() {
            (section("Recent changes", None, html! {
                ol.card.rows {
                    @for (time, subject, event) in events.iter().take(EVENTS_SHOWN) {
                        li.event {
                            div.between {
                                span {
                                    @if about.is_none() { (view.link(subject.kind, &subject.key)) " " }
                                    strong { (event.reason.as_deref().unwrap_or_default()) }
                                }
                                span.muted { (view.ago(*time)) }
                            }
                            p.muted { (brief(event.message.as_deref().unwrap_or_default(), 160)) }
                        }
                    }
                }
            }))
        }
    }
}

fn subject_of(event: &Event) -> Option<Subject> {
    let object = &event.involved_object;
    let key = Key::new(object.namespace.as_ref()?, object.name.as_ref()?);
    Some(Subject { kind: Kind::from_word(object.kind.as_ref()?)?, key })
}

fn time_of(event: &Event) -> Option<Timestamp> {
    let repeated = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
    let precise = repeated.or(event.event_time.as_ref()).map(|time| time.0);
    precise.or(event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref()).map(|time| time.0))
}
