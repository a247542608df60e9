//! Tests and benchmarks that drive the programs against real control planes.
