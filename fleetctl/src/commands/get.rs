//! `fleetctl get`

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use fleet_client::{Live, Scope};
use fleet_crds::Key;
use fleet_explain::{Kind, Snapshot, Subject};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::core::Request;
use kube::discovery::{self, Scope as ResourceScope};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::global::Global;
use crate::hub::suggestion;
use crate::output::{self, Format, Table, Tone, clean, paint};
use crate::views::{self, statuses::Layout};

/// List objects of one of Fleet's kinds
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fleetctl get gitrepos
  fleetctl get clusters -l env=prod -o wide
  fleetctl get clusters -l env=prod -o name | xargs fleetctl pause
  fleetctl get bundles --watch
  fleetctl get bundledeployments -A -l fleet.cattle.io/cluster=edge-7
  fleetctl get gitrepo shop -o yaml")]
pub struct Args {
    /// Such as gitrepos, helmops, bundles, bundledeployments, clusters or clustergroups; also KIND/NAME
    kind: String,

    /// Only the object of this name
    name: Option<String>,

    /// Only objects whose labels fit, such as env=prod
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "name")]
    selector: Option<String>,

    /// After the list, print each object that changes
    #[arg(short, long)]
    watch: bool,

    /// The form of the output
    #[arg(short, long, value_parser = Format::for_lists(), default_value = "text", value_name = "FORMAT")]
    output: Format,
}

impl Args {
    /// For a command that is another name for listing one kind.
    pub fn all(kind: &str, selector: Option<String>, output: Format) -> Self {
        Self { kind: kind.to_owned(), name: None, selector, watch: false, output }
    }
}

struct Query {
    client: Client,
    resource: ApiResource,
    namespace: Option<String>,
    /// Whether the objects may be from several namespaces.
    namespaces: bool,
    name: Option<String>,
    parameters: ListParams,
    format: Format,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let client = global.client().await?;
    let (word, name) = match (args.kind.split_once('/'), &args.name) {
        (Some((word, name)), None) => (word, Some(name.to_owned())),
        _ => (args.kind.as_str(), args.name.clone()),
    };
    let (resource, namespaced) = find_kind(&client, word).await?;
    let namespace = namespace_to_list(global, &resource, namespaced);
    let parameters = ListParams {
        label_selector: args.selector,
        field_selector: name.as_ref().map(|name| format!("metadata.name={name}")),
        ..ListParams::default()
    };
    let query = Query {
        client,
        resource,
        namespaces: namespaced && namespace.is_none(),
        namespace,
        name,
        parameters,
        format: args.output,
    };

    let found = query.keys().await?;
    if found.is_empty() && !args.watch {
        query.explain_absence().await?;
    }
    match (args.output, Kind::from_word(&query.resource.kind)) {
        (Format::Json | Format::Yaml | Format::Name, _) if args.watch => query.watch_objects().await,
        (Format::Name, _) => {
            for key in &found {
                output::print_name(&query.resource.kind, &key.name);
            }
            Ok(())
        }
        (Format::Json | Format::Yaml, _) => query.print_objects().await,
        _ if found.is_empty() && !args.watch => Ok(()),
        (_, Some(kind)) => query.print_statuses(kind, found, args.watch).await,
        (_, None) => query.print_columns(args.watch).await,
    }
}

/// The names that `get` would list for a kind.
pub async fn names(client: &Client, global: &Global, word: &str) -> Result<Vec<String>> {
    let (resource, namespaced) = find_kind(client, word).await?;
    let namespace = namespace_to_list(global, &resource, namespaced);
    let api = fleet_client::dynamic_api(client, namespace.as_deref(), &resource);
    // From the API server's cache, which is much quicker in a large fleet.
    let listed = api.list_metadata(&ListParams::default().match_any()).await?;
    Ok(listed.iter().map(ResourceExt::name_any).collect())
}

fn namespace_to_list(global: &Global, resource: &ApiResource, namespaced: bool) -> Option<String> {
    // These two lie in the clusters' namespaces, never in the one that a context names.
    let per_cluster = ["BundleDeployment", "BundleRemoval"].contains(&resource.kind.as_str());
    let uses_namespace = namespaced && (!per_cluster || global.namespace.is_some());
    if uses_namespace { global.scope() } else { None }
}

/// The kind that the hub serves under this name, and whether it is namespaced.
async fn find_kind(client: &Client, word: &str) -> Result<(ApiResource, bool)> {
    let version = kube::core::GroupVersion::gv(fleet_crds::GROUP, fleet_crds::VERSION);
    let kinds =
        discovery::pinned_group(client, &version).await.context("cannot list the hub's kinds")?.recommended_resources();
    let word = word.to_lowercase();
    match kinds.iter().find(|(resource, _)| resource.plural == word || resource.kind.to_lowercase() == word) {
        Some((resource, capabilities)) => Ok((resource.clone(), capabilities.scope == ResourceScope::Namespaced)),
        None => {
            let plurals = || kinds.iter().map(|(resource, _)| resource.plural.as_str());
            let nearest = fleet_explain::words::suggestion(&word, plurals());
            bail!(
                "there is no kind {word:?}{}",
                nearest.unwrap_or_else(|| format!("; there are {}", plurals().collect::<Vec<_>>().join(", ")))
            )
        }
    }
}

impl Query {
    fn api(&self) -> Api<DynamicObject> {
        fleet_client::dynamic_api(&self.client, self.namespace.as_deref(), &self.resource)
    }

    fn failure(&self) -> String {
        format!("cannot list {}", self.resource.plural)
    }

    async fn keys(&self) -> Result<Vec<Key>> {
        Ok(self
            .api()
            .list_metadata(&self.parameters)
            .await
            .with_context(|| self.failure())?
            .iter()
            .map(Key::of)
            .collect())
    }

    async fn explain_absence(&self) -> Result<()> {
        let place = self.namespace.as_ref().map(|name| format!(" in the namespace {name}")).unwrap_or_default();
        let Some(name) = &self.name else {
            note!("No {} found{}.", self.resource.plural, clean(place));
            return Ok(());
        };
        let all = self.api().list_metadata(&ListParams::default()).await.with_context(|| self.failure())?;
        let names = all.iter().filter_map(|object| object.metadata.name.as_deref());
        Err(anyhow!("no {} is named {name:?}{place}{}", self.resource.kind, suggestion(name, names)))
    }

    async fn print_objects(&self) -> Result<()> {
        let mut objects = self.api().list(&self.parameters).await.with_context(|| self.failure())?.items;
        objects.iter_mut().for_each(|object| object.metadata.managed_fields = None);
        match &objects[..] {
            [object] if self.name.is_some() => self.format.print(object).map(drop),
            _ => self.format.print(&json!({"apiVersion": "v1", "kind": "List", "items": objects})).map(drop),
        }
    }

    /// Each object as it is added, changed or deleted. An outage is announced, and the watch goes on after it.
    fn changes(&self) -> impl futures::Stream<Item = DynamicObject> + Unpin {
        let ListParams { label_selector, field_selector, .. } = self.parameters.clone();
        let config = watcher::Config { label_selector, field_selector, ..watcher::Config::default() };
        let changes = watcher(self.api(), config).default_backoff().touched_objects();
        let changes = changes
            .inspect_err(|error| note!("{} {}", paint(Tone::Warning, "cannot watch:"), clean(error.to_string())));
        changes.filter_map(async |change| change.ok()).boxed()
    }

    async fn watch_objects(&self) -> Result<()> {
        let mut changes = self.changes();
        while let Some(mut object) = changes.next().await
            && !output::is_closed()
        {
            object.managed_fields_mut().clear();
            match self.format {
                Format::Name => output::print_name(&self.resource.kind, &object.name_any()),
                Format::Yaml => say!("---"),
                _ => {}
            }
            self.format.print(&object)?;
        }
        Ok(())
    }

    /// The four kinds that can be explained get a verdict and a cause, worst first.
    async fn print_statuses(&self, kind: Kind, found: Vec<Key>, watch: bool) -> Result<()> {
        let mut printed = Printed::default();
        let mut show = |snapshot: &Snapshot, keys: &[Key]| {
            let statuses = snapshot.statuses_of(&keys.iter().map(|key| Subject::new(kind, key)).collect::<Vec<_>>());
            let lines = |now| {
                let layout = Layout { namespaces: self.namespaces, wide: self.format == Format::Wide, now };
                views::statuses::table(snapshot, kind, &statuses, layout).lines()
            };
            // Rows are compared with every age at zero, so that a heartbeat alone does not print a row again.
            let contents =
                lines(Timestamp::UNIX_EPOCH).into_iter().skip(1).map(|line| line.split_whitespace().collect());
            printed.update(
                lines(Timestamp::now()),
                statuses.iter().map(|status| status.subject.key.clone()).zip(contents),
            );
        };
        if !watch {
            let depth = views::depth_for(self.format);
            let snapshot = fleet_client::load_statuses(&self.client, self.namespace.as_deref(), depth).await?;
            views::note_gaps(&snapshot);
            views::note_stopped_controller(&snapshot);
            show(&snapshot, &found);
            return Ok(());
        }
        let live =
            Live::start(self.client.clone(), Scope { namespace: self.namespace.clone(), detailed: false }).await?;
        // The API server, which knows every form of selector, says which objects are meant.
        let keys = std::sync::Mutex::new(std::collections::BTreeSet::from_iter(found));
        let join = self.changes().for_each(async |object| {
            keys.lock().unwrap_or_else(std::sync::PoisonError::into_inner).insert(Key::of(&object));
        });
        let follow = views::follow(&live, |snapshot| {
            let keys = Vec::from_iter(keys.lock().unwrap_or_else(std::sync::PoisonError::into_inner).iter().cloned());
            show(snapshot, &keys);
            Ok(())
        });
        tokio::select! {
            followed = follow => followed,
            () = join => Ok(()),
        }
    }

    /// Other kinds get the columns that their CRD defines, as with kubectl.
    async fn print_columns(&self, watch: bool) -> Result<()> {
        let mut printed = Printed::default();
        let mut changes = self.changes().ready_chunks(usize::from(u16::MAX));
        loop {
            self.print_server_table(&self.server_table().await?, &mut printed);
            if !watch || output::is_closed() || changes.next().await.is_none() {
                return Ok(());
            }
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
    }

    /// The objects as a `meta.k8s.io` Table.
    async fn server_table(&self) -> Result<Value> {
        let mut request = Request::new(self.api().resource_url()).list(&self.parameters)?;
        let as_table = http::HeaderValue::from_static("application/json;as=Table;v=v1;g=meta.k8s.io");
        request.headers_mut().insert("accept", as_table);
        self.client.request(request).await.with_context(|| self.failure())
    }

    fn print_server_table(&self, server_table: &Value, printed: &mut Printed) {
        let mut headings = Vec::new();
        if self.namespaces {
            headings.push("NAMESPACE".to_owned());
        }
        for column in items(&server_table["columnDefinitions"]) {
            headings.push(cell_text(&column["name"]).to_uppercase());
        }
        let mut table = Table::new(headings.iter().map(String::as_str));
        let mut versions = Vec::new();
        for row in items(&server_table["rows"]) {
            let metadata = &row["object"]["metadata"];
            let key = Key::new(&cell_text(&metadata["namespace"]), &cell_text(&metadata["name"]));
            let mut cells = Vec::new();
            if self.namespaces {
                cells.push(key.namespace.to_string());
            }
            cells.extend(items(&row["cells"]).iter().map(cell_text));
            table.row(cells);
            versions.push((key, cell_text(&metadata["resourceVersion"])));
        }
        printed.update(table.lines(), versions.into_iter());
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn cell_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// What has been printed, so that a watch adds only the rows that changed.
#[derive(Default)]
struct Printed {
    has_headings: bool,
    rows: BTreeMap<Key, String>,
}

impl Printed {
    /// `lines` starts with the headings. `contents` has, for each row, a text that changes whenever the row does.
    fn update(&mut self, lines: Vec<String>, contents: impl Iterator<Item = (Key, String)>) {
        let mut lines = lines.into_iter();
        if let Some(headings) = lines.next()
            && !self.has_headings
        {
            say!("{headings}");
        }
        self.has_headings = true;

        let mut before = std::mem::take(&mut self.rows);
        for (line, (key, content)) in lines.zip(contents) {
            if before.remove(&key).as_ref() != Some(&content) {
                say!("{line}");
            }
            self.rows.insert(key, content);
        }
        for key in before.keys() {
            say!("{}", paint(Tone::Muted, format!("{key} is gone")));
        }
    }
}
