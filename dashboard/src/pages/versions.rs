//! Which version of each bundle runs where, the steps that can be taken from there, and who took which.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fleet_crds::{ActionKind, Key, names};
use fleet_explain::releases::table::{Group, Reason};
use fleet_explain::releases::{self, Releases, actions};
use fleet_explain::words::{counted, listed, number};
use fleet_explain::{Kind, Subject, Verdict};
use maud::{Markup, html};

use crate::address;
use crate::offers::Step;
use crate::parts::frame::Page;
use crate::parts::{View, brief, notices, section, table};
use crate::search::Search;

const BUNDLES_SHOWN: usize = 10;
const GROUPS_SHOWN: usize = 12;
const CLUSTERS_NAMED: usize = 3;
const IMAGES_SHOWN: usize = 3;
const ACTIONS_SHOWN: usize = 20;

pub fn page(view: &View<'_>) -> Page {
    let releases = Releases::of(view.snapshot);
    let bundles = found(view);
    let (shown, pager) = view.paged(&bundles, BUNDLES_SHOWN, "bundles", |filters| &mut filters.page);
    let recipients: BTreeSet<_> = shown.iter().map(|bundle| releases.recipient(bundle)).collect();
    let recipients = Vec::from_iter(recipients);
    let rows = html! { @for bundle in shown { (bundle_rows(view, &releases, bundle)) } };
    let headings = ["Partition", "Clusters", "Version", "Change", "Chart and images", "Note"];
    let body = html! {
        header.heading { h1 { "Versions" } (view.filter_form("Name or label", html! {})) }
        div {
            @if !releases.knows_clusters() {
                p.notice { "You may not see single clusters, so their names and their images are left out." }
            }
        }
        (notices::current(view, view.snapshot.actions_on(&recipients)))
        div.actions { @for source in &recipients { (promotions_of_source(view, &releases, source)) } }
        div #versions .stack { (table(&headings, rows, pager)) }
        (record(view, &recipients))
    };
    Page { title: "Versions".into(), tab: "/versions", body }
}

fn found(view: &View<'_>) -> Vec<Subject> {
    let snapshot = view.snapshot;
    let search = Search::parse(&view.filters.q);
    let mut bundles = snapshot.subjects(Kind::Bundle);
    bundles.retain(|bundle| !bundle.key.name.starts_with(names::AGENT_BUNDLE_PREFIX) && search.finds(snapshot, bundle));
    if !view.filters.state.is_empty() {
        bundles.retain(|bundle| snapshot.status(bundle).is_some_and(|status| view.filters.admits_status(&status)));
    }
    bundles
}

fn promotions(releases: &Releases<'_>, subject: &Subject) -> Vec<Step> {
    let bundles = releases.bundles_of(subject);
    let gates: BTreeSet<_> = bundles.iter().flat_map(|bundle| bundle.stages().gates()).collect();
    gates.into_iter().map(|gate| Step::Promote { partition: gate.to_owned() }).collect()
}

/// Only where that does more than the link of one bundle.
fn promotions_of_source(view: &View<'_>, releases: &Releases<'_>, source: &Subject) -> Markup {
    html! {
        @for step in promotions(releases, source) {
            @if let Ok(Some(request)) = step.request(releases, source, view.now)
                && request.versions.len() > 1
                && view.may_change(source)
            {
                a.button href=(address::of_step(&step, source)) {
                    (step.label()) ": " (counted(request.versions.len(), "bundle")) " of " (view.name(source.kind, &source.key)) "…"
                }
            }
        }
    }
}

fn steps_of_bundle(view: &View<'_>, releases: &Releases<'_>, bundle: &Subject) -> Markup {
    let mut steps = promotions(releases, bundle);
    if releases.bundle(&bundle.key).is_some_and(|bundle| bundle.history().len() > 1) {
        steps.push(Step::RollBack);
    }
    html! {
        @for step in steps {
            @match step.request(releases, bundle, view.now) {
                Ok(Some(_)) => {
                    @if view.may_change(&releases.recipient(bundle)) {
                        a.button href=(address::of_step(&step, bundle)) { (step.label()) "…" }
                    }
                }
                Err(obstacle) => {
                    @if let Step::Promote { partition } = &step {
                        span.muted.obstacle { "Not fit for " (partition) ": " (brief(&obstacle, 300)) }
                    }
                }
                Ok(None) => {}
            }
        }
    }
}

fn bundle_rows(view: &View<'_>, releases: &Releases<'_>, bundle: &Subject) -> Markup {
    // Only grouping by a label can be refused.
    let rows = releases::table::rows(releases, Some(bundle), None).unwrap_or_default();
    let groups = rows.first().map_or(&[][..], |row| &row.groups);
    let (shown, rest) = groups.split_at(groups.len().min(GROUPS_SHOWN));
    html! {
        tr.bundle id={ "versions-" (bundle.key.namespace) "." (bundle.key.name) } {
            th scope="rowgroup" colspan="6" { div {
                (view.link(Kind::Bundle, &bundle.key))
                span.actions { (steps_of_bundle(view, releases, bundle)) }
            } }
        }
        @for group in shown { (group_row(view, &bundle.key, group)) }
        @if groups.is_empty() { tr { td.words colspan="6" { "No cluster gets it." } } }
        @if !rest.is_empty() {
            tr { td.words colspan="6" {
                (counted(rest.iter().map(|group| group.count).sum(), "more cluster")) ": "
                code { (bundle.command("versions")) " -o wide" }
            } }
        }
    }
}

fn group_row(view: &View<'_>, bundle: &Key, group: &Group) -> Markup {
    let deployed = &group.deployed;
    let version = view.snapshot.bundles.get(bundle).and_then(|bundle| bundle.version_in_history(&deployed.version));
    html! {
        tr {
            td { @if group.name.is_empty() { span.muted { "none" } } @else { (brief(&group.name, 100)) } }
            td.named {
                (number(group.count))
                @if !group.clusters.is_empty() {
                    " " span.muted { (listed(&group.clusters, group.count.saturating_sub(group.clusters.len()), CLUSTERS_NAMED)) }
                }
            }
            td.short { @if deployed.version.is_empty() { span.muted { "none" } } @else { code { (deployed.version) } } }
            td.words {
                @if !deployed.commit.is_empty() { code { (format!("{:.7}", deployed.commit)) } " " }
                @if let Some(version) = version { (brief(&version.subject, 120)) }
            }
            td.words {
                @if !deployed.chart.is_empty() { div { (brief(&deployed.chart, 100)) } }
                @for image in deployed.images.iter().take(IMAGES_SHOWN) { div { code { (brief(image, 200)) } } }
                @if deployed.images.len() > IMAGES_SHOWN { "and " (counted(deployed.images.len() - IMAGES_SHOWN, "more image")) }
            }
            td.state {
                @if let Some(reason) = deployed.behind {
                    span class={ "badge " (Verdict::Waiting.word()) } {
                        @match reason {
                            Reason::AwaitingPromotion => { "Awaits promotion" }
                            Reason::RolledBack => { "Rolled back" }
                            Reason::BeingRemoved => { "Being removed" }
                        }
                    }
                    " "
                }
                @if deployed.pending { span.badge.warning { "Not applied yet" } }
                @else if group.unready > 0 && !deployed.version.is_empty() { span.badge.warning { (number(group.unready)) " not ready" } }
            }
        }
    }
}

fn record(view: &View<'_>, subjects: &[Subject]) -> Markup {
    let mut all: Vec<_> = subjects.iter().flat_map(|subject| actions::of(view.snapshot, subject)).collect();
    all.sort_by_key(|action| Reverse(action.record.time.as_ref().map(|time| time.0)));
    let rows = html! {
        @for actions::Action { on, record } in all.iter().take(ACTIONS_SHOWN) {
            @let is_automatic = record.user.is_empty() && record.action == ActionKind::Rollback;
            tr {
                td { @if let Some(time) = &record.time { (view.ago(time.0)) } }
                td.named { @if is_automatic { "autoRollback" } @else { (brief(&record.user, 200)) } }
                td { (actions::word(record.action)) " " (view.link(on.kind, &on.key)) @if !record.partition.is_empty() { " to " (brief(&record.partition, 100)) } }
                td.words { (brief(&record.versions.join(", "), 400)) }
                td.words {
                    (brief(&record.reason, 300))
                    @if !record.refusal.is_empty() { div { "The hub refused it: " (brief(&record.refusal, 300)) } }
                }
            }
        }
    };
    let headings = ["When", "Who", "What", "Versions", "Reason"];
    html! { @if !all.is_empty() { (section("Who did what", None, table(&headings, rows, html! {}))) } }
}
