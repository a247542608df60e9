//! The first page: is all well, and if not, what needs attention first.

use fleet_explain::words::number;
use fleet_explain::{Kind, SubjectStatus, Verdict, VerdictCounts};
use maud::{Markup, html};

use super::lists::source_statuses;
use crate::parts::frame::Page;
use crate::parts::{View, badges, bar, brief, findings, legend, notices, panels, progress, section};

const LISTED: usize = 8;

pub fn page(view: &View<'_>) -> Page {
    let snapshot = view.snapshot;
    let sources = source_statuses(view);
    let bundles = snapshot.statuses(Kind::Bundle);
    let clusters = snapshot.statuses(Kind::Cluster);
    let removals = findings::removals(view, &snapshot.removals_of(None, None));
    let only_agents =
        bundles.iter().all(|bundle| bundle.subject.key.name.starts_with(fleet_crds::names::AGENT_BUNDLE_PREFIX));
    let mut all_findings = snapshot.all_findings();
    all_findings.retain(|finding| finding.verdict != Verdict::Progressing || finding.subject.is_some());
    if sources.is_empty() && only_agents {
        let body = html! { (welcome(clusters.is_empty())) (findings::cards(view, &all_findings)) (removals) };
        return Page { title: "Welcome".into(), tab: "/", body };
    }

    let mut deployments = VerdictCounts::default();
    for bundle in &bundles {
        deployments.merge(&bundle.counts);
    }
    let rolling: Vec<_> = bundles.iter().filter(|bundle| is_rolling(view, bundle)).collect();
    let body = html! {
        div.summary {
            div.card {
                h1 #ready { strong { (number(deployments.ready())) } " of " strong { (number(deployments.total())) } " bundle deployments are ready" }
                (bar(&deployments))
                (legend(&deployments))
            }
            div.card.totals {
                (total("Sources", "/sources", &sources))
                @if !view.may_not_list(Kind::Bundle) { (total("Bundles", "/bundles", &bundles)) }
                @if !view.may_not_list(Kind::Cluster) { (total("Clusters", "/clusters", &clusters)) }
            }
        }
        (notices::recent(view))
        div.columns {
            div.stack {
                @if !all_findings.is_empty() { (section("Needs attention", Some(all_findings.len()), findings::cards(view, &all_findings))) }
                @if !rolling.is_empty() { (section("Rollouts in progress", Some(rolling.len()), rollouts(view, &rolling))) }
                (removals)
                @if !sources.is_empty() { (section("Sources", Some(sources.len()), source_rows(view, &sources))) }
            }
            div.stack {
                @if !clusters.is_empty() { (section("Clusters", Some(clusters.len()), cluster_rows(view, &clusters))) }
                (panels::recent_changes(view, None))
            }
        }
    };
    Page { title: format!("{deployments} ready"), tab: "/", body }
}

fn is_rolling(view: &View<'_>, status: &SubjectStatus) -> bool {
    let Some(bundle) = view.snapshot.bundles.get(&status.subject.key) else { return false };
    let summary = &bundle.status.summary;
    let is_behind = summary.wait_applied > 0 || summary.out_of_sync > 0 || summary.pending > 0;
    let is_standing_still = status.verdict == Verdict::Paused || status.is_to_be_removed;
    status.counts.count(Verdict::Progressing) > 0 || (is_behind && !is_standing_still)
}

fn total(name: &str, path: &str, statuses: &[SubjectStatus]) -> Markup {
    let counts: VerdictCounts = statuses.iter().map(|status| status.verdict).collect();
    html! { a href=(path) { (name) (progress(&counts)) } }
}

fn rollouts(view: &View<'_>, bundles: &[&SubjectStatus]) -> Markup {
    html! {
        ul.card.rows {
            @for SubjectStatus { subject, counts, .. } in bundles.iter().take(LISTED) {
                li {
                    div.between { (view.link(Kind::Bundle, &subject.key)) (progress(counts)) }
                    (legend(counts))
                    @if let Some(bundle) = view.snapshot.bundles.get(&subject.key) { (panels::partitions(bundle)) }
                }
            }
            (rest(bundles.len(), "/bundles?state=unready"))
        }
    }
}

fn source_rows(view: &View<'_>, sources: &[SubjectStatus]) -> Markup {
    html! {
        ul.card.rows {
            @for status in sources.iter().take(LISTED) {
                @let SubjectStatus { subject, counts, .. } = status;
                li {
                    div.between {
                        span {
                            strong { (view.link(subject.kind, &subject.key)) } " " (badges(status))
                        }
                        (progress(counts))
                    }
                    @if let Some(origin) = view.snapshot.source(subject).map(|source| source.origin()) {
                        p.muted {
                            code { (origin.short_version) } " "
                            @if origin.author.is_empty() { (origin.address) } @else { (brief(&origin.subject, 120)) " · " (brief(&origin.author, 60)) }
                            @if let Some(time) = origin.time { ", " (view.ago(time)) }
                        }
                    }
                }
            }
            (rest(sources.len(), "/sources"))
        }
    }
}

fn cluster_rows(view: &View<'_>, clusters: &[SubjectStatus]) -> Markup {
    html! {
        ul.card.rows {
            @for status in clusters.iter().take(LISTED) {
                li { div.between { (view.link(Kind::Cluster, &status.subject.key)) span { span.muted { (status.counts) } " " (badges(status)) } } }
            }
            (rest(clusters.len(), "/clusters"))
        }
    }
}

fn rest(count: usize, path: &str) -> Markup {
    html! { @if count > LISTED { li { a href=(path) { "See all " (number(count)) } } } }
}

fn welcome(no_clusters: bool) -> Markup {
    html! {
        section.card.welcome {
            h1 { "Add your first repository" }
            p.muted { "fleet-rs deploys the folders of a git repository to your clusters: plain YAML, Helm charts and kustomizations. Nothing is deployed from here yet." }
            @if no_clusters {
                h2 { "Join a cluster" }
                pre.evidence { "fleetctl cluster add NAME --context KUBECONFIG_CONTEXT" }
            }
            h2 { "Name a repository" }
            pre.evidence { "fleetctl repo add NAME https://git.example.com/team/app.git --all-clusters" }
            p.muted { "This page changes by itself as soon as you have." }
        }
    }
}
