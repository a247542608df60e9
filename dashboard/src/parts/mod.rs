//! The pieces that pages are made of. maud escapes every value, so text from git and clusters stays text.

pub mod buttons;
pub mod drift;
pub mod findings;
pub mod frame;
pub mod notices;
pub mod panels;
pub mod tables;
pub mod tree;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashSet};

use fleet_crds::Key;
use fleet_crds::condition::shortened;
use fleet_explain::words::{age, number};
use fleet_explain::{Kind, Origin, Snapshot, Subject, SubjectStatus, Verdict, VerdictCounts};
use jiff::Timestamp;
use maud::{Markup, html};

use crate::address::{self, Filters};

/// All that a page is made from.
pub struct View<'a> {
    pub snapshot: &'a Snapshot,
    pub filters: &'a Filters,
    pub now: Timestamp,
    changeable: &'a BTreeSet<Subject>,
    /// The subjects that the page has buttons for, if its viewer may change them.
    asked_about: RefCell<BTreeSet<Subject>>,
    /// The names that one kind has in several namespaces.
    ambiguous_names: OnceCell<HashSet<(Kind, &'a str)>>,
}

impl<'a> View<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        filters: &'a Filters,
        now: Timestamp,
        changeable: &'a BTreeSet<Subject>,
    ) -> Self {
        Self { snapshot, filters, now, changeable, asked_about: RefCell::default(), ambiguous_names: OnceCell::new() }
    }

    pub fn may_change(&self, subject: &Subject) -> bool {
        self.asked_about.borrow_mut().insert(subject.clone());
        self.changeable.contains(subject)
    }

    pub fn may_not_list(&self, kind: Kind) -> bool {
        self.snapshot.forbidden_kinds.contains(&kind.to_string())
    }

    /// Says which of the kinds that a page is about are kept from its viewer.
    pub fn forbidden_kinds(&self, kinds: &[Kind]) -> Markup {
        html! {
            @for kind in kinds.iter().filter(|kind| self.may_not_list(**kind)) {
                p.notice { "You may not list " (kind) "s, so they are left out." }
            }
        }
    }

    pub fn into_asked_about(self) -> BTreeSet<Subject> {
        self.asked_about.into_inner()
    }

    /// The name, after its namespace if another object of the kind has that name too.
    pub fn name(&self, kind: Kind, key: &Key) -> String {
        let ambiguous = self.ambiguous_names.get_or_init(|| ambiguous_names(self.snapshot));
        if ambiguous.contains(&(kind, &*key.name)) { key.to_string() } else { key.name.to_string() }
    }

    pub fn link(&self, kind: Kind, key: &Key) -> Markup {
        html! { a href=(address::of(&Subject::new(kind, key))) { (self.name(kind, key)) } }
    }

    /// A commit with its subject and author, or a chart's version.
    pub fn version(&self, origin: &Origin) -> Markup {
        html! {
            code title=(origin.version) { (origin.short_version) }
            @if !origin.author.is_empty() {
                " " (brief(&origin.subject, 300)) br;
                span.muted { (brief(&origin.author, 100)) @if let Some(time) = origin.time { ", " (self.ago(time)) } }
            }
        }
    }

    pub fn ago(&self, then: Timestamp) -> Markup {
        html! { time datetime=(format!("{then:.0}")) title=(then.strftime("%F %T UTC").to_string()) { (age(then, self.now)) " ago" } }
    }

    /// The controls of a list: words to look for, a state, and whatever the page adds.
    pub fn filter_form(&self, placeholder: &str, more: Markup) -> Markup {
        let state = &self.filters.state;
        html! {
            form.filters {
                input type="search" name="q" value=(self.filters.q) placeholder=(placeholder) aria-label=(placeholder) autocomplete="off";
                select name="state" aria-label="State" {
                    option value="" { "Any state" }
                    option value="unready" selected[state == "unready"] { "Not Ready" }
                    @for verdict in Verdict::WORST_FIRST {
                        option value=(verdict.word()) selected[state == verdict.word()] { (verdict) }
                    }
                }
                (more)
                noscript { button { "Apply" } }
            }
        }
    }

    /// One page of the items, and the links to its neighbours. `number_in` picks the filter that counts these pages.
    pub fn paged<'i, T>(
        &self,
        items: &'i [T],
        size: usize,
        noun: &str,
        number_in: fn(&mut Filters) -> &mut usize,
    ) -> (&'i [T], Markup) {
        let pages = items.len().div_ceil(size).max(1);
        let page = (*number_in(&mut self.filters.clone())).clamp(1, pages);
        let shown = items.chunks(size).nth(page - 1).unwrap_or_default();
        let query = |page| {
            let mut filters = self.filters.clone();
            *number_in(&mut filters) = page;
            filters.query()
        };
        let first = (page - 1) * size;
        let pager = html! {
            @if pages > 1 {
                nav.pager aria-label={ "Pages of " (noun) } {
                    @if page > 1 { a href=(query(page - 1)) rel="prev" { "← Previous" } }
                    span.muted { (number(first + 1)) "–" (number(first + shown.len())) " of " (number(items.len())) " " (noun) }
                    @if page < pages { a href=(query(page + 1)) rel="next" { "Next →" } }
                }
            }
        };
        (shown, pager)
    }
}

pub fn badge(verdict: Verdict) -> Markup {
    html! { span class={ "badge " (verdict.word()) } { (verdict) } }
}

/// The verdict, and what else the reader must know at a glance.
pub fn badges(status: &SubjectStatus) -> Markup {
    html! {
        (badge(status.verdict))
        @if status.paused && status.verdict != Verdict::Paused { " " (badge(Verdict::Paused)) }
        @if status.is_to_be_removed { " " (removal_badge()) }
    }
}

pub fn removal_badge() -> Markup {
    html! { span.badge.warning.removal title="An approval would uninstall it" { "To be removed" } }
}

fn ambiguous_names(snapshot: &Snapshot) -> HashSet<(Kind, &str)> {
    let git_repos = snapshot.git_repos.keys().map(|key| (Kind::GitRepo, key));
    let helm_ops = snapshot.helm_ops.keys().map(|key| (Kind::HelmOp, key));
    let bundles = snapshot.bundles.keys().map(|key| (Kind::Bundle, key));
    let clusters = snapshot.clusters.keys().map(|key| (Kind::Cluster, key));
    let names = git_repos.chain(helm_ops).chain(bundles).chain(clusters).map(|(kind, key)| (kind, &*key.name));
    let mut seen = HashSet::new();
    names.filter(|name| !seen.insert(*name)).collect()
}

/// A message cut to a length that keeps a page small, whatever a cluster reports.
pub fn brief(text: &str, bytes: usize) -> String {
    shortened(text.to_owned(), bytes)
}

/// The share of each verdict, Ready first. It is SVG because the content security policy allows no inline style.
pub fn bar(counts: &VerdictCounts) -> Markup {
    // One failure among thousands must still be seen.
    let weight = |count: usize| (count as f64 / counts.total() as f64).max(0.04);
    let sum: f64 = counts.worst_first().map(|(_, count)| weight(count)).sum();
    let mut shares = Vec::new();
    let mut start = 100.0_f64;
    for (verdict, count) in counts.worst_first() {
        let width = 100.0 * weight(count) / sum;
        start -= width;
        shares.push((verdict, start.max(0.0), width));
    }
    html! {
        svg.bar aria-hidden="true" {
            @for (verdict, start, width) in shares {
                rect class=(verdict.word()) x=(format!("{start:.1}%")) width=(format!("{width:.1}%")) y="-1" height="20" {}
            }
        }
    }
}

/// A bar with its numbers.
pub fn progress(counts: &VerdictCounts) -> Markup {
    html! { span.progress { (bar(counts)) span { (number(counts.ready())) "/" (number(counts.total())) span.unseen { " ready" } } } }
}

/// The count of each verdict in words, with its colour.
pub fn legend(counts: &VerdictCounts) -> Markup {
    html! {
        ul.legend {
            @for (verdict, count) in counts.worst_first() {
                li class={ "mark " (verdict.word()) } { (number(count)) " " (verdict.word()) }
            }
        }
    }
}

pub fn section(title: &str, count: Option<usize>, content: Markup) -> Markup {
    html! {
        section id=(title.to_lowercase().replace(' ', "-")) {
            h2 { (title) @if let Some(count) = count { " " span.muted { (number(count)) } } }
            (content)
        }
    }
}

pub fn table(headings: &[&str], rows: Markup, pager: Markup) -> Markup {
    html! {
        @if rows.0.is_empty() {
            p.card.empty { "Nothing matches." }
        } @else {
            div.card.scroll { table.list {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { (rows) }
            } }
        }
        (pager)
    }
}

/// Our own advice, in which backticks mark commands.
pub fn prose(text: &str) -> Markup {
    html! {
        @for (position, part) in text.split('`').enumerate() {
            @if position % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
