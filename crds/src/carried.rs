//! Names of the resources in which a Bundle carries what lies outside its folder.
//!
//! Files whose names start with a dot never enter a Bundle, so these cannot collide with a user's.

/// Followed by a file's path from the repository's root.
pub const REPOSITORY: &str = ".repository/";
/// Holds the path of the bundle's folder from the repository's root. It is present only beside [`REPOSITORY`] files.
pub const REPOSITORY_PATH: &str = ".repository-path";
/// Followed by the path of a values file that SOPS encrypted. `helm.valuesFiles` lists the whole name.
pub const ENCRYPTED_VALUES: &str = ".encrypted-values/";
