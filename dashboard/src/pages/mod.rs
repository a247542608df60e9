//! The pages and their addresses.

mod detail;
mod lists;
mod map;
mod overview;
mod step;
mod versions;

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use fleet_crds::Key;
use fleet_explain::releases::Releases;
use fleet_explain::{Kind, Subject};
use jiff::Timestamp;
use maud::{Markup, html};

use self::step::Offer;
use crate::address::{Destination, Filters};
use crate::offers::Step;
use crate::parts::View;
use crate::parts::frame::{Behaviour, Page, Serving, document, frame};
use crate::viewers::{Refusal, Viewer};
use crate::{AppState, diff};

pub fn routes() -> Router<Arc<AppState>> {
    let plain =
        |page: fn(&View<'_>) -> Page| get(move |request: PageRequest| request.show(move |view| Some(page(view))));
    Router::new()
        .route("/", plain(overview::page))
        .route("/map", plain(map::page))
        .route("/sources", plain(lists::sources))
        .route("/bundles", plain(lists::bundles))
        .route("/clusters", plain(lists::clusters))
        .route("/versions", plain(versions::page))
        .route("/promote/{kind}/{namespace}/{name}", get(promotion))
        .route("/rollback/{kind}/{namespace}/{name}", get(rollback))
        .route("/search", plain(lists::search))
        .route("/{kind}/{namespace}/{name}", get(subject))
        .route("/deployment/{namespace}/{bundle}/{cluster_namespace}/{cluster}", get(deployment))
        .fallback(|request: PageRequest| request.show(|_| None))
}

async fn subject(
    Path((kind, namespace, name)): Path<(String, String, String)>,
    request: PageRequest,
) -> Result<Response, Refusal> {
    request
        .show(move |view| {
            detail::page(view, &Subject { kind: Kind::from_word(&kind)?, key: Key::new(&namespace, &name) })
        })
        .await
}

async fn deployment(
    Path([namespace, bundle, cluster_namespace, cluster]): Path<[String; 4]>,
    request: PageRequest,
) -> Result<Response, Refusal> {
    request
        .show(move |view| {
            detail::deployment(view, &Key::new(&namespace, &bundle), &Key::new(&cluster_namespace, &cluster))
        })
        .await
}

async fn promotion(
    Path(path): Path<[String; 3]>,
    Query(Destination { to }): Query<Destination>,
    request: PageRequest,
) -> Result<Response, Refusal> {
    request.show_step(Step::Promote { partition: to }, path).await
}

async fn rollback(Path(path): Path<[String; 3]>, request: PageRequest) -> Result<Response, Refusal> {
    request.show_step(Step::RollBack, path).await
}

/// A request for a page.
struct PageRequest {
    app: Arc<AppState>,
    viewer: Arc<Viewer>,
    filters: Filters,
    behaviour: Behaviour,
}

struct Rendered {
    status: StatusCode,
    document: Markup,
    /// The subjects that it has buttons for, if its viewer may change them.
    asked_about: BTreeSet<Subject>,
}

impl FromRequestParts<Arc<AppState>> for PageRequest {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<AppState>) -> Result<Self, Refusal> {
        let viewer = app.viewers.of_request(&parts.headers).await?;
        // The overview can do with the hub's summaries, as `fleetctl status` does.
        if parts.uri.path() != "/" {
            viewer.live.until_complete().await;
        }
        match Query::try_from_uri(&parts.uri) {
            Ok(Query(filters)) => Ok(Self { app: app.clone(), viewer, filters, behaviour: Behaviour::Live }),
            Err(rejection) => Err(Refusal::new(StatusCode::BAD_REQUEST, rejection.body_text())),
        }
    }
}

impl PageRequest {
    async fn show_step(mut self, step: Step, [kind, namespace, name]: [String; 3]) -> Result<Response, Refusal> {
        let subject = Kind::from_word(&kind).map(|kind| Subject { kind, key: Key::new(&namespace, &name) });
        let exists = |subject: &Subject| self.viewer.live.read(|snapshot| snapshot.metadata(subject).is_some());
        let Some(subject) = subject.filter(|subject| subject.kind != Kind::Cluster && exists(subject)) else {
            return self.show(|_| None).await;
        };
        let offer = self.offer(&step, &subject).await;
        // Neither the diff nor the versions of the button may change while somebody reads them.
        self.behaviour = Behaviour::Static;
        self.show(move |view| Some(step::page(view, &step, &subject, &offer))).await
    }

    /// Or why there is none. A diff reads Secrets, so it is made only for those who may take the step.
    async fn offer(&self, step: &Step, subject: &Subject) -> Result<Offer, String> {
        let viewer = &self.viewer;
        if self.app.read_only {
            return Err("this dashboard is read-only".into());
        }
        if let Some(outage) = viewer.live.lost() {
            return Err(outage.cause);
        }
        let (recipient, request, moves) = viewer.live.read(|snapshot| {
            let releases = Releases::of(snapshot);
            let request = step.request(&releases, subject, Timestamp::now())?.ok_or("it has been done already")?;
            let moves = releases.moves(&subject.key.namespace, &request);
            Ok::<_, String>((releases.recipient(subject), request, moves))
        })?;
        let may_change = fleet_client::may_change(&viewer.client, &recipient).await;
        if !may_change.map_err(|error| fleet_client::describe(&error.into()))? {
            return Err(format!("you may not change {recipient}"));
        }
        let diff = diff::make(self.app.differ, viewer.client.clone(), subject.clone(), request.clone()).await;
        Ok(Offer { request, moves, diff: diff.map_err(|error| fleet_client::describe(&error)) })
    }

    async fn show(self, page: impl Fn(&View<'_>) -> Option<Page> + Send + Sync + 'static) -> Result<Response, Refusal> {
        let request = Arc::new(self);
        let page = Arc::new(page);
        // A large fleet's page takes milliseconds of computing, which must not delay the watches.
        let render = |changeable: BTreeSet<Subject>| {
            let request = request.clone();
            let page = page.clone();
            tokio::task::spawn_blocking(move || request.render(&*page, &changeable))
        };
        let viewer = &request.viewer;
        let changeable = viewer.permissions.changeable();
        let mut rendered = render(changeable.clone()).await?;
        let is_hub_lost = viewer.live.lost().is_some_and(|outage| !outage.hub_answers);
        if !request.app.read_only && !is_hub_lost {
            viewer.permissions.refresh(&viewer.client, &rendered.asked_about).await;
            let refreshed = viewer.permissions.changeable();
            if rendered.asked_about.iter().any(|subject| changeable.contains(subject) != refreshed.contains(subject)) {
                rendered = render(refreshed).await?;
            }
        }
        Ok((rendered.status, rendered.document).into_response())
    }

    fn render(&self, page: &impl Fn(&View<'_>) -> Option<Page>, changeable: &BTreeSet<Subject>) -> Rendered {
        let outage = self.viewer.live.lost();
        let serving = Serving {
            outage: outage.as_ref(),
            lacks_details: self.viewer.live.lacks_details(),
            namespace: self.app.namespace.as_deref(),
            user: self.viewer.user.as_deref(),
            read_only: self.app.read_only,
            is_behind_proxy: self.app.is_behind_proxy,
        };
        self.viewer.live.read(|snapshot| {
            let view = View::new(snapshot, &self.filters, Timestamp::now(), changeable);
            let (status, page) = match page(&view) {
                Some(page) => (StatusCode::OK, page),
                None => (StatusCode::NOT_FOUND, not_found()),
            };
            let document = frame(&view, &page, &serving, self.behaviour);
            Rendered { status, document, asked_about: view.into_asked_about() }
        })
    }
}

fn not_found() -> Page {
    let body = html! {
        section.card.welcome {
            h1 { "Nothing is here" }
            p { "It was deleted, or does not exist yet. If it appears, this page will show it." }
            p { a href="/" { "Go to the overview" } }
        }
    };
    Page { title: "Not found".into(), tab: "", body }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = html! {
            main { section.card.welcome {
                h1 { "That did not work" }
                pre.evidence { (self.message) }
                p { a href="/" { "Go to the overview" } }
            } }
        };
        (self.status, document("That did not work", Behaviour::Static, body)).into_response()
    }
}

#[cfg(test)]
mod tests;
