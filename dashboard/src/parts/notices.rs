//! Who did what, and whether it is over.

use fleet_explain::{ActionNotice, Kind};
use jiff::SignedDuration;
use maud::{Markup, html};

use super::{View, brief};

/// How long a notice stays once its action has ended.
const RECENT: SignedDuration = SignedDuration::from_mins(10);
const NOTICES_SHOWN: usize = 5;

/// Those of these actions that are under way, or have just ended.
pub fn current(view: &View<'_>, mut notices: Vec<ActionNotice>) -> Markup {
    notices.retain(|notice| notice.ended_at.is_none() || is_recent(view, notice));
    notices.sort_by_key(|notice| notice.ended_at.is_some());
    list(view, &notices)
}

/// The actions on anything that have just begun or ended.
pub fn recent(view: &View<'_>) -> Markup {
    let subjects: Vec<_> = Kind::ALL.into_iter().flat_map(|kind| view.snapshot.subjects(kind)).collect();
    let mut notices = view.snapshot.actions_on(&subjects);
    notices.retain(|notice| is_recent(view, notice));
    list(view, &notices)
}

fn is_recent(view: &View<'_>, notice: &ActionNotice) -> bool {
    notice.last_change().is_some_and(|time| view.now.duration_since(time) < RECENT)
}

fn list(view: &View<'_>, notices: &[ActionNotice]) -> Markup {
    html! { div #notices { @for notice in notices.iter().take(NOTICES_SHOWN) { (line(view, notice)) } } }
}

fn line(view: &View<'_>, notice: &ActionNotice) -> Markup {
    html! {
        p.notice.open[notice.ended_at.is_none()] {
            (brief(&notice.who_did_what(), 600)) " " (view.link(notice.subject.kind, &notice.subject.key))
            @if let Some(time) = notice.time { " " (view.ago(time)) }
            @if !notice.reason.is_empty() { " (" (brief(&notice.reason, 300)) ")" }
            ". " (brief(&notice.state, 600))
            @if let Some(ended) = notice.ended_at { " " (view.ago(ended)) }
            "."
            @if notice.is_outdated_approval { " It does not cover the removal that awaits approval now." }
        }
    }
}
