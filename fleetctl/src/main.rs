//! The command line of fleet-rs.

fn main() {}
