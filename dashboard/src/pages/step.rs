//! A promotion or rollback before it is made: the versions, the diff, and the button that names those versions.

use fleet_crds::{ActionRequest, Key};
use fleet_explain::Subject;
use fleet_explain::releases::{Move, describe_version};
use fleet_explain::words::{counted, listed};
use maud::{Markup, html};

use crate::address;
use crate::diff::{Diff, DiffItem};
use crate::offers::{Step, write_versions};
use crate::parts::frame::Page;
use crate::parts::{View, brief, prose, section, table};

const MOVES_SHOWN: usize = 100;
const CLUSTERS_NAMED: usize = 5;
const LINES_SHOWN: usize = 200;
const LINE_BYTES: usize = 300;
/// Items are left out once their markup has reached this.
const DIFF_BYTES: usize = 200_000;

/// A request that the hub would accept, with what it changes.
pub struct Offer {
    pub request: ActionRequest,
    pub moves: Vec<Move>,
    /// Or why there is none.
    pub diff: Result<Diff, String>,
}

/// Without an offer, it says why there is none.
pub fn page(view: &View<'_>, step: &Step, subject: &Subject, offer: &Result<Offer, String>) -> Page {
    let body = html! {
        header.heading { div {
            p.trail { a href="/versions" { "Versions" } " of " (subject.kind) " " (view.link(subject.kind, &subject.key)) }
            h1 { (step.label()) }
        } }
        @match offer {
            Ok(offer) => {
                div.columns {
                    div.stack { (moves(view, &offer.moves)) (diff(&offer.diff)) }
                    (form(view, step, subject, offer))
                }
            }
            Err(obstacle) => { p #obstacle .notice { "That cannot be done: " (prose(&brief(obstacle, 1000))) "." } }
        }
    };
    Page { title: format!("{}: {}", step.label(), subject.key.name), tab: "/versions", body }
}

fn describe(view: &View<'_>, bundle: &Key, id: &str) -> String {
    let version = view.snapshot.bundles.get(bundle).and_then(|bundle| bundle.version_in_history(id));
    brief(&version.map_or_else(|| id.to_owned(), describe_version), 160)
}

fn moves(view: &View<'_>, moves: &[Move]) -> Markup {
    let rows = html! {
        @for each in moves.iter().take(MOVES_SHOWN) {
            tr {
                td { (each.bundle.name) }
                td {
                    (each.partition) ": " (counted(each.count, "cluster"))
                    @if !each.clusters.is_empty() {
                        div.muted { (listed(&each.clusters, each.count.saturating_sub(each.clusters.len()), CLUSTERS_NAMED)) }
                    }
                }
                td.words { @if let Some(from) = &each.from { (describe(view, &each.bundle, from)) } @else { "not installed" } }
                td.words { (describe(view, &each.bundle, &each.to)) }
            }
        }
    };
    let rest =
        html! { @if moves.len() > MOVES_SHOWN { p.muted { "and " (counted(moves.len() - MOVES_SHOWN, "more row")) } } };
    let content = html! {
        @if moves.is_empty() { p.card.empty { "No cluster changes now." } } @else { (table(&["Bundle", "Where", "From", "To"], rows, rest)) }
    };
    section("What moves", None, content)
}

fn diff(diff: &Result<Diff, String>) -> Markup {
    let Diff { headline, items } = match diff {
        Ok(diff) => diff,
        Err(cause) => return section("Diff", None, html! { p.notice { "No diff is shown: " (brief(cause, 1000)) } }),
    };
    let mut shown = Vec::new();
    let mut bytes = 0;
    for each in items {
        if bytes > DIFF_BYTES {
            break;
        }
        let markup = item(each);
        bytes += markup.0.len();
        shown.push(markup);
    }
    let left_out = items.len() - shown.len();
    let content = html! {
        p { (brief(headline, 1000)) }
        @for markup in shown { (markup) }
        @if left_out > 0 { p.notice { (counted(left_out, "more change")) " not shown. The page of a single bundle has fewer." } }
    };
    section("Diff", None, content)
}

fn item(DiffItem { section, title, details, lines }: &DiffItem) -> Markup {
    html! {
        article.card.diff {
            h3 { span.muted { (section) ": " } (brief(title, 600)) }
            pre {
                @for detail in details.iter().take(LINES_SHOWN) { span { (brief(detail, LINE_BYTES)) } }
                @for line in lines.iter().take(LINES_SHOWN) {
                    @let text = brief(line, LINE_BYTES);
                    @if line.starts_with('+') { ins { (text) } } @else if line.starts_with('-') { del { (text) } } @else { span { (text) } }
                }
                @if lines.len() > LINES_SHOWN { span { "and " (counted(lines.len() - LINES_SHOWN, "more line")) } }
            }
        }
    }
}

fn form(view: &View<'_>, step: &Step, subject: &Subject, offer: &Offer) -> Markup {
    let versions = write_versions(&offer.request.versions);
    let count = offer.request.versions.values().map(Vec::len).sum();
    let paused = offer.moves.iter().find_map(|each| view.snapshot.paused_by(&each.bundle));
    let verb = if *step == Step::RollBack { "Roll back" } else { "Promote" };
    html! {
        form #step .card.padded method="post" action=(address::of_step(step, subject)) {
            p { "This names exactly these versions, whatever git has by then:" }
            p.chips { @for version in versions.split(' ') { span { (version) } } }
            @if *step == Step::RollBack { p.muted { "Each stays away until its bundle changes. A rollback restores manifests, not data." } }
            @if let Some(paused) = paused { p.notice { (paused) " is paused, so its clusters change only once it is resumed." } }
            input type="hidden" name="versions" value=(versions);
            input type="text" name="reason" maxlength=(ActionRequest::REASON_BYTES) placeholder="Reason (optional)" aria-label="Reason" autocomplete="off";
            button {
                (verb) " " @if count == 1 { (versions) } @else { "these " (counted(count, "version")) }
                @if let Step::Promote { partition } = step { " to " (partition) }
            }
            p.muted { "As of " (view.now.strftime("%T UTC").to_string()) ". This page does not change by itself." }
        }
    }
}
