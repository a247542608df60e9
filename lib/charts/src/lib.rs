//! Downloading Helm charts.
