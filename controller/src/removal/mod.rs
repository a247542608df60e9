//! Decides every deletion of a Bundle or a BundleDeployment that a change of git or of targeting calls for. Pure.
//!
//! | Question | Answered by | Carried out by |
//! |---|---|---|
//! | May a Bundle that has left git be deleted? | `bundle::decide` | `reconcile::fetch` |
//! | May a deployment that is no longer wanted be removed? | `deployment::decide`, then `siblings`, which waits for the source's other bundles | `reconcile::deployment` |
//! | Is a source removing so much that a person must approve? | `brake`, with the limits of `fleet_bundle::brake` | `reconcile::source` |
//! | Which objects must the agent keep until that is approved? | `protection` | The agent |
//! | May an unused artifact in OCI storage be deleted? | `artifact::decide` | `reconcile::artifacts` |
//!
//! The first two consult the brake's result, and `restores` keeps them from trusting a half restored hub. The hub never
//! deletes a workload: it writes a BundleRemoval, and the agent decides on each object.
//!
//! Whatever is unknown or not read yet counts against deleting. `simulation` tests the decisions together.

pub mod artifact;
pub mod brake;
pub mod bundle;
pub mod deployment;
pub mod protection;
pub mod restores;
pub mod siblings;
#[cfg(test)]
mod simulation;
