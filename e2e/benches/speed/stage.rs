//! A world in which one of the products runs.

use std::path::{Path, PathBuf};

use fleet_e2e::*;

pub enum Product {
    FleetRs,
    /// A folder with `fleetcontroller`, `fleetagent`, `fleetcli` and the chart `fleet-crd`.
    Fleet(PathBuf),
    /// For a floor.
    None,
}

pub struct Stage {
    pub controllers: Vec<Process>,
    /// Empty without a target.
    pub agents: Vec<Process>,
    pub webhook_url: String,
    pub world: World,
    _port: Port,
}

const JOB_IMAGE: &str = "git-job";

impl Stage {
    /// Fleet takes over a world that fleet-rs has set up, so both find the same clusters and credentials.
    pub fn start(product: &Product, targets: usize) -> Self {
        let world = World::private_with(targets, |settings| settings.audit = true);
        let (controllers, agents) =
            (vec![world.controller()], Vec::from_iter((targets > 0).then(|| world.agent("one"))));
        let mut stage =
            Self { controllers, agents, webhook_url: world.listen_url(), world, _port: Port::reserve().unwrap() };
        match product {
            Product::FleetRs => {}
            Product::None => stage.stop(),
            Product::Fleet(folder) => stage.hand_over(folder),
        }
        stage
    }

    fn stop(&self) {
        self.controllers.iter().chain(&self.agents).for_each(Process::kill);
    }

    fn hand_over(&mut self, folder: &Path) {
        self.stop();
        let (world, hub) = (&self.world, self.world.hub());
        hub.apply(hub.helm(&["template", folder.join("fleet-crd").to_str().unwrap()]).ok());
        // Without one known host it clones nothing, not even over HTTP.
        let host = format!("git.example.test ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{}", "A".repeat(43));
        hub.within(SYSTEM_NAMESPACE).apply(object(
            "v1",
            "ConfigMap",
            "known-hosts",
            json!({"data": {"known_hosts": host}}),
        ));
        world.sandbox_cluster("hub").run_locally(JOB_IMAGE, LocalProgram::new(folder.join("fleetcli")));

        let alone = "--leader-elect=false --disable-metrics";
        let parts = [
            alone.to_owned(),
            format!("gitjob {alone} --listen={} --gitjob-image={JOB_IMAGE}", self._port),
            format!("helmops {alone}"),
            "agentmanagement --disable-bootstrap".to_owned(),
            "cleanup".to_owned(),
        ];
        let start = |cluster: &Kube, program: &str, arguments: &str| {
            let mut command = with_all_rights(cluster).command(folder.join(program));
            command.args(arguments.split(' ')).envs(environment());
            world.spawn(&format!("{program}-{}", arguments.split(' ').next().unwrap()), command)
        };
        self.controllers = parts.iter().map(|arguments| start(&hub, "fleetcontroller", arguments)).collect();
        let agent = |_| start(&world.target("one"), "fleetagent", "--leader-elect=false");
        self.agents = self.agents.iter().map(agent).collect();
        self.webhook_url = format!("http://{}", self._port);
        until("Fleet takes webhooks", || block_on(async { web_client().get(&self.webhook_url).send().await }).is_ok());
    }
}

/// A service account, because only the requests of those are counted.
pub fn with_all_rights(cluster: &Kube) -> Kube {
    let subjects = [json!({"kind": "ServiceAccount", "name": "measured", "namespace": SYSTEM_NAMESPACE})];
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
    let binding = json!({"subjects": subjects, "roleRef": role});
    cluster.apply(object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "measured", binding));
    let account = cluster.within(SYSTEM_NAMESPACE).as_account("measured");
    until("the account has its rights", || account.try_request("GET", "/api/v1/nodes", Value::Null).is_ok());
    account
}

/// What Fleet's charts set, with every listener but the webhooks' turned off.
fn environment() -> Vec<(String, &'static str)> {
    let mut variables = vec![("NAMESPACE".to_owned(), SYSTEM_NAMESPACE)];
    for kind in "GITREPO HELMOPS BUNDLE BUNDLEDEPLOYMENT DRIFT CONTENT CLUSTER CLUSTERGROUP SCHEDULE".split(' ') {
        variables.push((format!("{kind}_RECONCILER_WORKERS"), "50"));
    }
    for (timing, value) in [("LEASE_DURATION", "30s"), ("RENEW_DEADLINE", "25s"), ("RETRY_PERIOD", "10s")] {
        variables.extend(["CATTLE", "FLEET_AGENT"].map(|program| (format!("{program}_ELECTION_{timing}"), value)));
    }
    variables.extend(
        ["HEALTHPROBE", "AGENT_PROBE", "AGENT_METRICS"].map(|use_| (format!("FLEET_{use_}_BIND_ADDRESS"), "0")),
    );
    variables.push(("FLEET_REGISTRATION_TOKEN_TTL_REQUIRED".to_owned(), "false"));
    variables
}
