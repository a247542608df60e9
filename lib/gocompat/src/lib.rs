//! YAML, JSON, templates and version ranges as Go's tools read and write them.
