//! The page of one source, bundle, cluster or deployment: the explanation on the left, the facts on the right.

use std::sync::Arc;

use fleet_crds::Key;
use fleet_explain::{Explanation, Kind, Source, Subject, Targeting};
use maud::{Markup, html};

use crate::parts::frame::{Page, heading};
use crate::parts::{View, buttons, drift, findings, legend, notices, panels, progress, section, tables, tree};

const ROLLOUTS_SHOWN: usize = 10;

/// What a page has below the explanation, and beside it.
struct Columns {
    main: Markup,
    side: Markup,
}

/// `None` if there is no such subject.
pub fn page(view: &View<'_>, subject: &Subject) -> Option<Page> {
    if subject.kind == Kind::Bundle && !view.snapshot.bundles.contains_key(&subject.key) {
        return deleted_bundle(view, &subject.key, None);
    }
    let explanation = view.snapshot.explain(subject)?;
    let (tab, Columns { main, side }) = match subject.kind {
        Kind::GitRepo | Kind::HelmOp => ("/sources", source(view, subject, &explanation)),
        Kind::Bundle => ("/bundles", bundle(view, subject, &explanation)?),
        Kind::Cluster => ("/clusters", cluster(view, subject, &explanation)?),
    };
    let status = &explanation.status;
    let body = html! {
        (heading(html! { a href=(tab) { (subject.kind) } " in " (subject.key.namespace) }, html! { (subject.key.name) }, status, buttons::of_subject(view, status, "")))
        (notices::current(view, view.snapshot.actions_about(subject, None)))
        div.columns {
            div.stack { (findings::explanation(view, &explanation)) (main) }
            div.stack { (side) (panels::recent_changes(view, Some(subject))) }
        }
    };
    Some(Page { title: format!("{}: {}", view.name(subject.kind, &subject.key), status.verdict), tab, body })
}

/// `None` unless it still runs somewhere.
fn deleted_bundle(view: &View<'_>, bundle: &Key, cluster: Option<&Key>) -> Option<Page> {
    let findings = view.snapshot.explain_deleted_bundle(bundle, cluster);
    if findings.is_empty() {
        return None;
    }
    let body = html! {
        header.heading { h1 { (bundle.name) } }
        p.notice { "This bundle was deleted, but it still runs." }
        div.stack { (section("Why it is not removed", None, findings::cards(view, &findings))) }
    };
    Some(Page { title: format!("{}: deleted", bundle.name), tab: "/bundles", body })
}

fn count_facts(explanation: &Explanation) -> Markup {
    let counts = &explanation.status.counts;
    html! { @if counts.total() > 0 { dt { "Ready" } dd { (progress(counts)) @if counts.ready() < counts.total() { (legend(counts)) } } } }
}

fn source(view: &View<'_>, subject: &Subject, explanation: &Explanation) -> Columns {
    let bundles = view.snapshot.bundles_of(subject);
    let bundles: Vec<_> = bundles.iter().map(|(key, _)| Subject::new(Kind::Bundle, key)).collect();
    let statuses = view.snapshot.statuses_of(&bundles);
    let in_order = statuses.iter().filter_map(|status| view.snapshot.bundles.get_key_value(&status.subject.key));
    let staged: Vec<_> =
        in_order.filter(|(_, bundle)| bundle.status.partitions.len() > 1).take(ROLLOUTS_SHOWN).collect();
    let main = html! {
        @if !staged.is_empty() {
            (section("Rollout by partition", None, html! {
                ul.card.rows { @for (key, bundle) in staged { li { strong { (view.link(Kind::Bundle, key)) } (panels::partitions(bundle)) } } }
            }))
        }
        @if !statuses.is_empty() { (section("Bundles", Some(statuses.len()), tables::bundles_of_source(view, &statuses))) }
        @if let Some(Source::Git(git_repo)) = view.snapshot.source(subject) { (tables::history(view, &git_repo.status)) }
    };
    let attributes = html! {
        (count_facts(explanation))
        @if let Some(origin) = &explanation.origin { (panels::origin_facts(view, origin)) }
        (panels::label_facts(view, subject, "/sources"))
    };
    Columns { main, side: panels::attributes("Details", attributes) }
}

fn bundle(view: &View<'_>, subject: &Subject, explanation: &Explanation) -> Option<Columns> {
    let (key, bundle) = view.snapshot.bundles.get_key_value(&subject.key)?;
    let placements = Targeting::new(view.snapshot).placements(key, bundle);
    let main = html! {
        (drift::diffs(view, &placements))
        @if bundle.status.partitions.len() > 1 { (section("Rollout by partition", None, html! { div.card.padded { (panels::partitions(bundle)) } })) }
        (tables::placements(view, &placements, Kind::Cluster))
        (tables::objects(view, &placements))
    };
    let attributes = html! { (count_facts(explanation)) (panels::bundle_facts(view, key, bundle)) (panels::label_facts(view, subject, "/bundles")) };
    let side = html! { (panels::attributes("Details", attributes)) (panels::dependencies(view, key, bundle, None)) };
    Some(Columns { main, side })
}

fn cluster(view: &View<'_>, subject: &Subject, explanation: &Explanation) -> Option<Columns> {
    let cluster = view.snapshot.clusters.get(&subject.key)?;
    let (placements, _) = Targeting::new(view.snapshot).on_cluster(&view.snapshot.bundles_of(subject), &subject.key);
    let main = html! {
        (drift::diffs(view, &placements))
        (tables::placements(view, &placements, Kind::Bundle))
        (tables::objects(view, &placements))
        (findings::exclusions(view, explanation))
    };
    let attributes = html! { (count_facts(explanation)) (panels::agent_facts(view, cluster)) (panels::label_facts(view, subject, "/clusters")) };
    Some(Columns { main, side: panels::attributes("Details", attributes) })
}

/// One bundle on one cluster; or why that cluster does not get it.
pub fn deployment(view: &View<'_>, bundle_key: &Key, cluster_key: &Key) -> Option<Page> {
    let snapshot = view.snapshot;
    let Some((key, bundle)) = snapshot.bundles.get_key_value(bundle_key) else {
        return deleted_bundle(view, bundle_key, Some(cluster_key));
    };
    let subject = Subject::new(Kind::Bundle, key);
    let explanation = snapshot.explain_on(&subject, cluster_key)?;
    let (placements, _) = Targeting::new(snapshot).on_cluster(&[(key, bundle)], cluster_key);
    let cluster = snapshot.clusters.get(cluster_key).map(Arc::as_ref);
    if placements.is_empty() && cluster.is_none() {
        return view.may_not_list(Kind::Cluster).then(|| unseen_deployment(view, key, cluster_key));
    }
    let status = &explanation.status;
    let cluster_name = view.name(Kind::Cluster, cluster_key);
    let attributes = html! {
        @if let Some(running) = &explanation.running { dt { (running.label()) } dd #running { (view.version(&running.origin)) } }
        @if let Some(deployment) = snapshot.deployment(key, cluster_key) {
            @if let Some((release, revision)) = deployment.status.release.rsplit_once(':') {
                dt { "Release" } dd { (release) br; span #revision { "revision " (revision) } }
            }
            @if let Some(placement) = placements.first() { dt { "Fleet state" } dd { (placement.state) } }
        }
        (panels::bundle_facts(view, key, bundle))
    };
    let trail =
        html! { "Bundle " (view.link(Kind::Bundle, key)) " on cluster " (view.link(Kind::Cluster, cluster_key)) };
    let body = html! {
        (heading(trail, html! { (key.name) span.muted { " on " } (cluster_name) }, status, buttons::of_subject(view, status, "bundle")))
        (notices::current(view, snapshot.actions_about(&subject, Some(cluster_key))))
        div.columns {
            div.stack {
                (findings::explanation(view, &explanation))
                (findings::exclusions(view, &explanation))
                (drift::diffs(view, &placements))
                (tree::objects(view, &placements))
            }
            div.stack {
                (panels::attributes("Details", attributes))
                (panels::dependencies(view, key, bundle, Some(cluster_key)))
                @if let Some(cluster) = cluster { (panels::attributes("Cluster", panels::agent_facts(view, cluster))) }
            }
        }
    };
    Some(Page { title: format!("{} on {cluster_name}: {}", key.name, status.verdict), tab: "/bundles", body })
}

fn unseen_deployment(view: &View<'_>, bundle: &Key, cluster: &Key) -> Page {
    let title = format!("{} on {}", bundle.name, cluster.name);
    let body = html! {
        header.heading { h1 { (title) } }
        p.notice {
            "You may not list Clusters, and the status of " (view.link(Kind::Bundle, bundle))
            " does not name this one among those that are not Ready."
        }
    };
    Page { title, tab: "/bundles", body }
}
