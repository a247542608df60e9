//! The harness of the end-to-end tests, which drive the real programs against real control planes.
//!
//! It is synchronous, shows objects as JSON (`Null` when absent) and panics on any error:
//!
//! ```ignore
//! let app = world().app("greeting");
//! app.deploy(files! {"a.yaml" => config_map("a", "hello")}, json!({}));
//! app.until_ready();
//! assert_eq!(app.one.value("a"), "hello");
//! ```
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod app;
mod balancer;
mod browser;
mod command;
mod dashboard;
mod kubernetes;
mod manifests;
mod observer;
mod origin;
mod proxy;
mod repository;
mod simulated;
mod waiting;
mod world;

use std::sync::LazyLock;

pub use fleet_sandbox::{Behaviour, LocalProgram, Port, Process};
pub use fleet_testbed::{AGENT, CONTROLLER, SYSTEM_NAMESPACE, Settings, WORKSPACE};
pub use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub use crate::app::{App, condition, everywhere};
pub use crate::balancer::Balancer;
pub use crate::browser::{Browser, web_client};
pub use crate::command::{Output, git, offline, program, run};
pub use crate::dashboard::Dashboard;
pub use crate::kubernetes::{Kube, Refusal};
pub use crate::manifests::*;
pub use crate::observer::Observer;
pub use crate::origin::answer_as_git;
pub use crate::proxy::{Aim, Fault, Proxy};
pub use crate::repository::Repository;
pub use crate::simulated::{SimulatedCluster, Workspace};
pub use crate::waiting::{PATIENCE, throughout, until, until_eq, until_some, until_within};
pub use crate::world::{World, room_for_control_planes, world};

/// Clients and servers outlive the test that made them, so all tests share one runtime.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Runs async code. Tasks that it spawns go on afterwards. The rest of the harness cannot be called from within.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// A number from the environment, such as a seed.
#[track_caller]
pub fn setting(variable: &str, default: u64) -> u64 {
    let Ok(text) = std::env::var(variable) else { return default };
    text.parse().unwrap_or_else(|_| panic!("{variable} must be a whole number, not {text:?}"))
}

/// The value, or a panic with the whole chain of causes.
#[track_caller]
fn must<T>(result: anyhow::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}
