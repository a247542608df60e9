//! Installs a cluster's BundleDeployments and reports their state.

mod api;
mod kinds;
mod monitor;
mod object;

fn main() {}
