//! The flags that every command shares, and the client that they choose.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fleet_explain::words::suggestion;
use kube::config::{Kubeconfig, KubeconfigError};
use kube::{Client, Config};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Global options", about = None, long_about = None)]
pub struct Global {
    /// The kubeconfig of the hub [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,

    /// The namespace on the hub [default: the context's, or all if it names none]
    #[arg(short, long, global = true, value_name = "NAME")]
    pub namespace: Option<String>,

    /// Look in every namespace
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
}

impl Global {
    /// A client of the hub. No request is made yet.
    pub async fn client(&self) -> Result<Client> {
        self.client_for(self.context.as_deref()).await
    }

    /// A client of another context in the same kubeconfig; `None` is its current one.
    pub async fn client_for(&self, context: Option<&str>) -> Result<Client> {
        fleet_runtime::plain_client(self.config_for(context).await?).context("cannot use the kubeconfig")
    }

    pub async fn config(&self) -> Result<Config> {
        self.config_for(self.context.as_deref()).await
    }

    pub async fn config_for(&self, context: Option<&str>) -> Result<Config> {
        let mut config = match self.read_kubeconfig()? {
            Some(kubeconfig) => {
                let names = || kubeconfig.contexts.iter().map(|context| context.name.as_str());
                if let Some(context) = context.filter(|context| !names().any(|name| name == *context)) {
                    let hint = suggestion(context, names()).unwrap_or_default();
                    bail!("the kubeconfig has no context {context:?}{hint}");
                }
                fleet_runtime::client_config(&kubeconfig, context)
                    .map_err(|error| anyhow!("cannot use the kubeconfig: {error}; choose the hub with --context"))?
            }
            None => Config::incluster().map_err(|_| {
                anyhow!("no kubeconfig found: pass --kubeconfig or set KUBECONFIG (or try `fleetctl demo`)")
            })?,
        };
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        Ok(config)
    }

    /// The names of the kubeconfig's contexts.
    pub fn contexts(&self) -> Result<Vec<String>> {
        let kubeconfig = self.read_kubeconfig()?.unwrap_or_default();
        Ok(kubeconfig.contexts.into_iter().map(|context| context.name).collect())
    }

    /// The namespace to look in, or `None` for all of them.
    pub fn scope(&self) -> Option<String> {
        if self.all_namespaces { None } else { self.namespace.clone().or_else(|| self.context_namespace()) }
    }

    /// The namespace to create something in.
    pub fn namespace_or(&self, default: &str) -> String {
        self.scope().unwrap_or_else(|| default.to_owned())
    }

    /// Many tools write `default` into every context, and Fleet's objects are never there, so it counts as none.
    fn context_namespace(&self) -> Option<String> {
        let kubeconfig = self.read_kubeconfig().ok()??;
        let name = self.context.as_ref().or(kubeconfig.current_context.as_ref())?;
        let context = kubeconfig.contexts.iter().find(|context| context.name == *name)?;
        context.context.as_ref()?.namespace.clone().filter(|namespace| namespace != "default")
    }

    /// `None` if no file is named and the usual one is absent, as in a pod.
    fn read_kubeconfig(&self) -> Result<Option<Kubeconfig>> {
        let named = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        let usual = std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
        let kubeconfig = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None if named || usual => Kubeconfig::read(),
            None => return Ok(None),
        };
        kubeconfig.map(Some).map_err(|error| match error {
            // The parser's own text quotes the file, credentials included.
            KubeconfigError::Parse(_) => anyhow!("the kubeconfig is not valid: check it with `kubectl config view`"),
            error => anyhow!("{error}; check --kubeconfig or KUBECONFIG"),
        })
    }
}
