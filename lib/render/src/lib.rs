//! From bundle content and options to Kubernetes objects.
