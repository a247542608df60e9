//! Installs a cluster's BundleDeployments and reports their state.

mod api;
mod connection;
mod kinds;
mod monitor;
mod object;

fn main() {}
