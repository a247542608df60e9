//! Reads what the cluster holds under the names of a revision's objects.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::api::Error;
use crate::halt::Result;
use crate::manifest::{self, DEFINITION, Item};
use crate::pass::{PARALLEL_REQUESTS, Pass};
use crate::release::{Action, Release};

/// Both lists are in the order of the revision's objects.
#[derive(Clone)]
pub struct Survey {
    pub live: Vec<Option<Value>>,
    /// The object is absent, and the API server would create it.
    pub accepted: Vec<bool>,
}

#[derive(Clone, Default)]
struct Finding {
    live: Option<Value>,
    is_accepted: bool,
    lacks_namespace: bool,
}

pub async fn survey(pass: &Pass<'_>, release: &Release, items: &[Item]) -> Result<Survey> {
    if release.progress.action != Action::Install || release.progress.touched {
        let live = pass.get_all(items.iter().map(|item| &item.reference).collect()).await?;
        return Ok(Survey { live, accepted: vec![false; items.len()] });
    }
    // Nothing can be learnt about an object whose namespace is missing, so the namespaces are settled first.
    let is_namespace = |item: &Item| item.reference.is("", "Namespace");
    let scout = items.iter().position(|item| item.reference.namespace == release.namespace);
    let (first, mut rest): (Vec<usize>, Vec<usize>) =
        (0..items.len()).partition(|index| is_namespace(&items[*index]) || Some(*index) == scout);
    let mut findings = vec![Finding::default(); items.len()];
    probe_all(pass, items, &first, &mut findings).await?;

    let mut missing = HashSet::new();
    for (item, finding) in items.iter().zip(&findings) {
        if finding.lacks_namespace {
            missing.insert(&item.reference.namespace);
        } else if is_namespace(item) && finding.live.is_none() {
            missing.insert(&item.reference.name);
        }
    }
    rest.retain(|index| !missing.contains(&items[*index].reference.namespace));
    probe_all(pass, items, &rest, &mut findings).await?;
    let (live, accepted) = findings.into_iter().map(|finding| (finding.live, finding.is_accepted)).unzip();
    Ok(Survey { live, accepted })
}

async fn probe_all(pass: &Pass<'_>, items: &[Item], chosen: &[usize], findings: &mut [Finding]) -> Result {
    let definitions: Vec<&Item> = items.iter().filter(|item| item.reference.kind == DEFINITION).collect();
    let requests: Vec<_> = chosen.iter().map(|index| probe(pass, &items[*index], &definitions)).collect();
    let answers: Vec<Finding> = stream::iter(requests).buffered(PARALLEL_REQUESTS).try_collect().await?;
    for (index, finding) in chosen.iter().zip(answers) {
        findings[*index] = finding;
    }
    Ok(())
}

/// On an install most objects are absent. One dry run of a creation shows both that, and that the object is valid.
async fn probe(pass: &Pass<'_>, item: &Item, definitions: &[&Item]) -> Result<Finding> {
    if !definitions.iter().any(|definition| manifest::defines(&definition.body, &item.reference)) {
        match pass.api.create_strictly(&item.body, true).await {
            Ok(_) => return Ok(Finding { is_accepted: true, ..Finding::default() }),
            Err(error) if lacks_namespace(&error) => {
                return Ok(Finding { lacks_namespace: true, ..Finding::default() });
            }
            Err(_) => {}
        }
    }
    Ok(Finding { live: pass.get(&item.reference).await?, ..Finding::default() })
}

fn lacks_namespace(error: &Error) -> bool {
    let details = error.status().and_then(|status| status.details.as_ref());
    error.is_not_found() && details.is_some_and(|details| details.kind == "namespaces")
}
