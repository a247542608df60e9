//! Sends the notifications that are pending in a GitRepo's status, in order, until the receiver accepts each.
//!
//! It has a queue of its own, so no deploy waits for a receiver.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use fleet_crds::{GitRepo, Key, Notification, NotificationFormat, outcome};
use fleet_http::{Authorization, Http, Limits, Request, Tls, server_of};
use fleet_runtime::Queue;
use fleet_sources::data_of;
use serde_json::{Value, json};
use url::Url;

use crate::api::secrets;
use crate::context::Context;
use crate::history::notification_id;
use crate::index::source_key::{SourceKey, SourceKind};

const WORKERS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct Receiver {
    url: Url,
    tls: Tls,
    token: Option<Authorization>,
}

pub async fn run(context: Arc<Context>) -> Result<()> {
    let queue = Queue::new("notification");
    let http = Http::new(Limits { silence: TIMEOUT, ..Limits::default() });
    let due = queue.clone();
    context.git_repos.subscribe(move |change| {
        let old = change.old.as_deref().map(inputs);
        let new = change.new.as_deref().map(inputs);
        if old != new && new.is_some_and(|(pending, _)| !pending.is_empty()) {
            due.add(change.key.clone());
        }
    });
    queue.run(WORKERS, |key| deliver(context.clone(), http.clone(), key)).await
}

/// The notifications that are due, and where they go.
fn inputs(git_repo: &GitRepo) -> (&[Notification], impl PartialEq) {
    (&git_repo.status.pending_notifications, &git_repo.spec.notifications)
}

async fn deliver(context: Arc<Context>, http: Http, key: Key) -> Result<Option<Duration>> {
    let Some(git_repo) = context.git_repos.get(&key) else { return Ok(None) };
    let Some(settings) = &git_repo.spec.notifications else { return Ok(None) };
    let deliveries = &context.notification_deliveries;
    let source = SourceKey { kind: SourceKind::GitRepo, key };
    let pending: Vec<_> =
        git_repo.status.pending_notifications.iter().map(|each| (notification_id(&git_repo, each), each)).collect();
    deliveries.update(&source, |known| known.accepted.retain(|accepted| pending.iter().any(|(id, _)| id == accepted)));
    let accepted = deliveries.get(&source).unwrap_or_default().accepted.clone();
    for (id, notification) in pending.into_iter().filter(|(id, _)| !accepted.contains(id)) {
        let body = body(&git_repo, notification, settings.format.unwrap_or_default());
        let outcome = async {
            let receiver = Receiver::read(&context, &source.key.namespace, &settings.secret_name).await?;
            let http = http.clone();
            tokio::task::spawn_blocking(move || receiver.post(&http, &body)).await?
        };
        let outcome = outcome.await;
        deliveries.update(&source, |known| {
            if outcome.is_ok() {
                known.accepted.insert(id);
            }
            known.failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
        });
        outcome?;
    }
    Ok(None)
}

/// No error names more of the address than its host, since a chat's address is its password.
impl Receiver {
    async fn read(context: &Context, namespace: &str, name: &str) -> Result<Self> {
        let data = data_of(&secrets::read(&context.client, &Key::new(namespace, name)).await?);
        let text = |key: &str| secrets::text(&data, key);
        let url =
            text("url").and_then(|url| Url::parse(&url).ok()).filter(|url| ["http", "https"].contains(&url.scheme()));
        let url =
            url.with_context(|| format!("the Secret {name:?} needs the key url, with an http or https address"))?;
        ensure!(
            context.rules(namespace).allows_notification(url.as_str()),
            "a Policy limits the addresses of this namespace, and its allowedNotificationPatterns do not match this one at {}",
            server_of(&url)
        );
        Ok(Self {
            url,
            tls: Tls { ca_bundle: text("cacerts").unwrap_or_default().into(), insecure: false },
            token: text("token").map(|token| Authorization::bearer(&token)),
        })
    }

    fn post(self, http: &Http, body: &Value) -> Result<()> {
        use fleet_http::Error::{InsecureRedirect, RedirectLoop};
        let server = server_of(&self.url);
        let request = Request {
            headers: &[("Content-Type", "application/json")],
            body: Some(body.to_string().into()),
            ..Request::get(self.url, &self.tls, self.token)
        };
        let status = match http.send(request) {
            Err(InsecureRedirect { .. } | RedirectLoop { .. }) => {
                bail!("{server} redirects where it cannot be followed")
            }
            response => response?.status(),
        };
        ensure!((200..300).contains(&status), "{server} answered with the status {status}");
        Ok(())
    }
}

fn body(git_repo: &GitRepo, notification: &Notification, format: NotificationFormat) -> Value {
    let key = Key::of(git_repo);
    let Notification { event, commit, message, versions, user, time } = notification;
    let entry = git_repo.history_entry(commit).cloned().unwrap_or_default();
    if format == NotificationFormat::Json {
        return json!({
            "id": notification_id(git_repo, notification), "event": event, "time": time,
            "gitRepo": {"namespace": &*key.namespace, "name": &*key.name},
            "commit": commit, "subject": entry.subject, "author": entry.author, "message": message,
            "versions": versions, "user": user,
        });
    }
    let words = match event.as_str() {
        outcome::READY => "is Ready",
        outcome::HELD => "is held",
        outcome::ROLLED_BACK => "was rolled back",
        Notification::PROMOTED => "was promoted",
        _ => "has failed",
    };
    let by = if user.is_empty() { String::new() } else { format!(" by {user}") };
    let text = format!("GitRepo {key}: commit {commit:.12} ({}) {words}{by}\n{message}", entry.subject);
    // Slack reads these three as markup, which could call a whole channel or disguise a link.
    json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commits_subject_stays_text_in_slack() {
        let status = json!({"history": [{"commit": "abc", "subject": "<!channel> & more"}]});
        let git_repo = json!({"metadata": {"namespace": "team", "name": "app"}, "status": status});
        let notification = Notification {
            event: outcome::FAILED.into(),
            commit: "abc".into(),
            message: "why".into(),
            ..<_>::default()
        };
        let sent = body(&serde_json::from_value(git_repo).unwrap(), &notification, NotificationFormat::Slack);
        assert_eq!(sent["text"], "GitRepo team/app: commit abc (&lt;!channel&gt; &amp; more) has failed\nwhy");
    }
}
