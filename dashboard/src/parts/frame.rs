//! What surrounds every page, and the heading of a page about one thing.

use fleet_client::Outage;
use fleet_explain::SubjectStatus;
use maud::{DOCTYPE, Markup, html};

use super::{View, badges};

const TABS: [(&str, &str); 6] = [
    ("/", "Overview"),
    ("/map", "Map"),
    ("/versions", "Versions"),
    ("/sources", "Sources"),
    ("/bundles", "Bundles"),
    ("/clusters", "Clusters"),
];

const LISTED_UNREADABLE: usize = 5;

/// What a page says of the dashboard that serves it.
#[derive(Default)]
pub struct Serving<'a> {
    pub outage: Option<&'a Outage>,
    pub lacks_details: bool,
    pub namespace: Option<&'a str>,
    pub user: Option<&'a str>,
    pub read_only: bool,
    pub is_behind_proxy: bool,
}

pub struct Page {
    pub title: String,
    /// The address of the tab that it belongs to.
    pub tab: &'static str,
    pub body: Markup,
}

/// What a document's scripts do.
#[derive(Clone, Copy, PartialEq)]
pub enum Behaviour {
    /// It follows the hub.
    Live,
    Static,
    /// It loads again with the token that the browser has stored.
    RetryWithToken,
}

pub fn document(title: &str, behaviour: Behaviour, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · fleet-rs" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                script src="/assets/token.js" data-retry[behaviour == Behaviour::RetryWithToken] {}
                @if behaviour == Behaviour::Live { script src="/assets/live.js" defer {} }
            }
            body { (body) }
        }
    }
}

pub fn without_token() -> Markup {
    let body = html! {
        main { section.card.welcome { p { "Open the link that " code { "fleetctl dashboard" } " printed: it holds the token." } } }
    };
    document("Token needed", Behaviour::RetryWithToken, body)
}

pub fn frame(view: &View<'_>, page: &Page, serving: &Serving<'_>, behaviour: Behaviour) -> Markup {
    let body = html! {
        a.skip href="#content" { "Skip to the content" }
        div #page {
            (banners(serving))
            header.top { div {
                a.brand href="/" { img src="/assets/icon.svg" alt="" width="24" height="24"; "fleet-rs" }
                nav aria-label="Main" {
                    @for (path, name) in TABS { a href=(path) aria-current=[(path == page.tab).then_some("page")] { (name) } }
                }
                form action="/search" role="search" {
                    input #search type="search" name="q" placeholder="Search  /" aria-label="Search" autocomplete="off";
                }
                span.pulse {
                    @if let Some(user) = serving.user { (user) " " }
                    @if let Some(namespace) = serving.namespace { (namespace) " " }
                    @if serving.read_only { "read-only " }
                    @if serving.outage.is_none() { span.live { "Live" } }
                }
            } }
            main #content .stale[serving.outage.is_some()] {
                div { @for line in view.snapshot.unreadable.iter().take(LISTED_UNREADABLE) { p.notice { (line) } } }
                (page.body)
            }
        }
    };
    let title = match serving.outage {
        Some(outage) if outage.hub_answers => format!("No controller · {}", page.title),
        Some(_) => format!("Connection lost · {}", page.title),
        None => page.title.clone(),
    };
    document(&title, behaviour, body)
}

/// The style sheet shows the first two only when `live.js` says so.
fn banners(serving: &Serving<'_>) -> Markup {
    html! {
        div.alerts role="alert" {
            p.banner.lost {
                "Connection lost: the dashboard's server does not answer. What you see may be out of date. "
                @if serving.is_behind_proxy {
                    "If your login has expired, reload the page."
                } @else {
                    "If it was restarted, open the new link that it printed."
                }
            }
            p.banner.refused {
                @if serving.is_behind_proxy {
                    "Your login has expired or your rights have changed. Reload the page."
                } @else {
                    "The dashboard was restarted. Open the new link that it printed."
                }
            }
            @if serving.lacks_details {
                p.banner.hub { "The deployments are still being read. Until then, this page has only the hub's summaries." }
            }
            @if let Some(outage) = serving.outage {
                p.banner.hub {
                    @if outage.hub_answers { "The controller stopped at " } @else { "Connection to the hub lost at " }
                    (outage.since.strftime("%T UTC").to_string()) "; this is how things stood then. (" (outage.cause) ")"
                }
            }
        }
    }
}

pub fn heading(trail: Markup, title: Markup, status: &SubjectStatus, actions: Markup) -> Markup {
    html! {
        header.heading {
            div {
                p.trail { (trail) }
                div.title {
                    h1 { (title) }
                    (badges(status))
                }
            }
            (actions)
        }
    }
}
