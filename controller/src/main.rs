//! Turns git repositories into a BundleDeployment per cluster and rolls their status up.

fn main() {}
