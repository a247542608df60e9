//! Every source, bundle or cluster, and the search across them.

use std::cmp::Reverse;

use fleet_explain::{Kind, SubjectStatus, VerdictCounts};
use maud::html;

use crate::parts::frame::Page;
use crate::parts::{View, legend, section, tables};
use crate::search::Search;

const SOURCES: &[Kind] = &[Kind::GitRepo, Kind::HelmOp];
const FOUND_SHOWN: usize = 20;

pub fn sources(view: &View<'_>) -> Page {
    list(view, "Sources", "/sources", SOURCES)
}

pub fn bundles(view: &View<'_>) -> Page {
    list(view, "Bundles", "/bundles", &[Kind::Bundle])
}

pub fn clusters(view: &View<'_>) -> Page {
    list(view, "Clusters", "/clusters", &[Kind::Cluster])
}

/// Every GitRepo and HelmOp, worst first.
pub fn source_statuses(view: &View<'_>) -> Vec<SubjectStatus> {
    let mut statuses: Vec<_> = SOURCES.iter().flat_map(|kind| view.snapshot.statuses(*kind)).collect();
    statuses.sort_by_key(|status| Reverse(status.verdict));
    statuses
}

fn found(view: &View<'_>, kinds: &[Kind]) -> Vec<SubjectStatus> {
    let search = Search::parse(&view.filters.q);
    let subjects = kinds.iter().flat_map(|kind| view.snapshot.subjects(*kind));
    let subjects: Vec<_> = subjects.filter(|subject| search.finds(view.snapshot, subject)).collect();
    let mut statuses = view.snapshot.statuses_of(&subjects);
    statuses.retain(|status| view.filters.admits_status(status));
    statuses
}

fn list(view: &View<'_>, title: &str, tab: &'static str, kinds: &[Kind]) -> Page {
    let statuses = found(view, kinds);
    let counts: VerdictCounts = statuses.iter().map(|status| status.verdict).collect();
    let body = html! {
        header.heading { div.title { h1 { (title) } (legend(&counts)) } (view.filter_form("Name or label", html! {})) }
        (view.forbidden_kinds(kinds))
        (tables::statuses(view, &statuses))
    };
    Page { title: title.into(), tab, body }
}

pub fn search(view: &View<'_>) -> Page {
    let lists = [
        ("Sources", "/sources", SOURCES),
        ("Bundles", "/bundles", &[Kind::Bundle]),
        ("Clusters", "/clusters", &[Kind::Cluster]),
    ];
    let results = lists.map(|(title, path, kinds)| (title, path, found(view, kinds)));
    let body = html! {
        header.heading { h1 { "Search" } (view.filter_form("Name, label, URL or commit", html! {})) }
        @for (title, path, statuses) in results.iter().filter(|(.., statuses)| !statuses.is_empty()) {
            (section(title, Some(statuses.len()), html! {
                (tables::statuses(view, statuses.get(..FOUND_SHOWN).unwrap_or(statuses)))
                @if statuses.len() > FOUND_SHOWN { p { a href={ (path) (view.filters.query()) } { "See them all" } } }
            }))
        }
        @if results.iter().all(|(.., statuses)| statuses.is_empty()) { p.card.empty { "Nothing matches." } }
    };
    Page { title: "Search".into(), tab: "", body }
}
