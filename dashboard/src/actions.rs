//! Force update, pause and resume.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use fleet_access::Action;
use fleet_crds::Key;
use fleet_explain::{Kind, Subject};

use crate::{Site, address, guard, pages};

pub async fn act(
    State(site): State<Arc<Site>>,
    Path((kind, namespace, name, action)): Path<(String, String, String, Action)>,
    headers: HeaderMap,
) -> Response {
    if site.read_only {
        return pages::refusal(StatusCode::FORBIDDEN, "This dashboard is read-only.");
    }
    // Only what the dashboard shows can be changed, which also keeps a change within its namespace.
    let subject = Kind::from_word(&kind).map(|kind| Subject { kind, key: Key::new(&namespace, &name) });
    let Some(subject) = subject.filter(|subject| site.live.read(|snapshot| snapshot.standing(subject).is_some()))
    else {
        return pages::refusal(StatusCode::NOT_FOUND, "There is no such object on the hub.");
    };
    if let Err(error) = fleet_access::act(&site.client, &subject, action).await {
        return pages::refusal(StatusCode::BAD_GATEWAY, &fleet_access::describe(&error));
    }
    let from = headers.get(header::REFERER).and_then(|referer| Uri::try_from(referer.as_bytes()).ok());
    let back = from.map_or_else(|| address::of(&subject), |from| guard::local_path(&from));
    Redirect::to(&format!("{back}?done={}", action.word())).into_response()
}
