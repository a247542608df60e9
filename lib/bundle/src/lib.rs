//! From a file tree to Bundles, and from a Bundle to each cluster's options.
