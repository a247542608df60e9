//! The end-to-end tests: one binary, so that they share control planes. `docs/contributing/development.md` describes
//! the harness.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod agent_upgrades;
mod as_written;
mod bad_input;
mod brake;
mod causes;
mod cli;
mod crashes;
mod credentials;
mod dashboard;
mod demo;
mod deploying;
mod drift;
mod encryption;
mod import;
mod install;
mod large_bundles;
mod leadership;
mod life_cycle;
mod manual;
mod metrics;
mod oci_storage;
mod outages;
mod plan;
mod readiness;
mod registration;
mod release_commands;
mod removals;
mod rendering;
mod repositories;
mod rollback;
mod rollouts;
mod sandbox;
mod scripting;
mod soak;
mod sources;
mod takeover;
mod targeting;
mod tenants;
mod variables;
mod versions;
mod why;
mod working_trees;
