//! Installs a cluster's BundleDeployments and reports their state.

fn main() {}
