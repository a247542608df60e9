//! Whether a Kubernetes object is ready, and why not.
