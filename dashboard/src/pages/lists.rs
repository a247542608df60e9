//! Every source, bundle or cluster, and the search across them.

use std::cmp::Reverse;

use fleet_explain::{Kind, Standing, Tally};
use maud::html;

use crate::address::is_found;
use crate::parts::frame::Page;
use crate::parts::{View, legend, section, tables};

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
pub fn source_standings(view: &View<'_>) -> Vec<Standing> {
    let mut standings: Vec<_> = SOURCES.iter().flat_map(|kind| view.snapshot.standings(*kind)).collect();
    standings.sort_by_key(|standing| Reverse(standing.verdict));
    standings
}

fn found(view: &View<'_>, kinds: &[Kind]) -> Vec<Standing> {
    let subjects = kinds.iter().flat_map(|kind| view.snapshot.subjects(*kind));
    let subjects: Vec<_> = subjects.filter(|subject| is_found(view.snapshot, subject, &view.filters.q)).collect();
    let mut standings = view.snapshot.standings_of(&subjects);
    standings.retain(|standing| view.filters.admits(standing.verdict));
    standings
}

fn list(view: &View<'_>, title: &str, tab: &'static str, kinds: &[Kind]) -> Page {
    let standings = found(view, kinds);
    let tally: Tally = standings.iter().map(|standing| standing.verdict).collect();
    let body = html! {
        header.heading { div.title { h1 { (title) } (legend(&tally)) } (view.filter_form("Name or label", html! {})) }
        @for kind in kinds.iter().filter(|kind| view.snapshot.hidden.contains(&kind.to_string())) {
            p.notice { "You may not list " (kind) "s, so they are left out." }
        }
        (tables::standings(view, &standings))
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
        @for (title, path, standings) in results.iter().filter(|(.., standings)| !standings.is_empty()) {
            (section(title, Some(standings.len()), html! {
                (tables::standings(view, standings.get(..FOUND_SHOWN).unwrap_or(standings)))
                @if standings.len() > FOUND_SHOWN { p { a href={ (path) (view.filters.query()) } { "See them all" } } }
            }))
        }
        @if results.iter().all(|(.., standings)| standings.is_empty()) { p.card.empty { "Nothing matches." } }
    };
    Page { title: "Search".into(), tab: "", body }
}
