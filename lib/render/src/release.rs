//! Turns rendered objects into the parts of a release.

use std::collections::HashMap;

use crate::documents::Gathered;
use crate::generated_names::GeneratedNames;
use crate::helm_hooks::{BEFORE_CREATION, HOOK};
use crate::job::Job;
use crate::{
    Error, Hook, Object, PackedObject, PackedRender, Rendered, argo, helm, hook, manifest, metadata, order, sops,
};

/// Whose rules decide on an odd hook or an object that is defined twice.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rules {
    /// A chart is often another's, and must deploy as Helm deploys it.
    Helm,
    Strict,
}

pub(crate) fn assemble(
    job: &Job,
    all: Vec<PackedObject>,
    output: helm::Output,
    rules: Rules,
) -> Result<PackedRender, Error> {
    sops::refuse_ciphertext(&job.request.files, &all)?;
    let mut gathered = Gathered::default();
    let mut hooks = Vec::new();
    let mut generated_names = GeneratedNames::new(&job.request.release_name);
    let runs_tests = job.request.options.helm.as_ref().is_some_and(|helm| helm.run_tests);
    for packed in all {
        let mut object = packed.unpack();
        // Helm has dropped the hooks that it does not know. One that is left lay in a List, and Helm installs those.
        let events = hook::events(&object);
        let is_only_recorded = is_test(&object) && !runs_tests;
        let has_generated_name = match &events {
            Some(events) if !is_only_recorded => generated_names.fill_in(&mut object, events),
            Some(_) | None => false,
        };
        check_name(&object, is_only_recorded)?;
        if let Some(fault) = metadata::fault(&object.value)
            && !is_only_recorded
        {
            return Err(object.error(fault.message));
        }
        if let Some(fault) = hook::fault(&object)
            && rules == Rules::Strict
        {
            return Err(object.error(fault));
        }
        if let Some(fault) = argo::fault(&object.value) {
            return Err(object.error(fault));
        }
        metadata::add_bundle_metadata(job, &mut object);
        let Some(events) = events else {
            // Once it is stamped, so that a manifest which is recorded can be read back.
            gathered.add(vec![object])?;
            continue;
        };
        let mut hook = Hook::new(&object, events);
        // With `generateName`, each run has an object of its own.
        if has_generated_name && !hook.has_delete_policy(BEFORE_CREATION) {
            hook.delete_policies.push(BEFORE_CREATION.into());
        }
        hooks.push(hook);
    }
    let mut objects = without_repeats(job, gathered.objects, rules)?;
    objects.sort_by_cached_key(|object| {
        let head = object.head();
        (argo::wave(&head.value), order::install_rank(head.kind()))
    });
    hooks.sort_by_cached_key(Hook::running_order);
    let helm::Output { crds, chart, config, notes, .. } = output;
    crds.iter().try_for_each(|crd| check_name(&crd.head(), false))?;
    let manifest = manifest::write(objects.iter().map(PackedObject::unpack));
    Ok(Rendered { objects, hooks, crds, manifest, chart, config, notes, warnings: job.warnings(), consumed: None })
}

/// Keeps the last definition of each object. Hooks may share a name.
fn without_repeats(job: &Job, objects: Vec<PackedObject>, rules: Rules) -> Result<Vec<PackedObject>, Error> {
    let mut kept: Vec<PackedObject> = Vec::with_capacity(objects.len());
    let mut places = HashMap::new();
    for packed in objects {
        let object = packed.head();
        let is_placed = object.namespace().is_empty() || !job.request.options.namespace.is_empty();
        let namespace = if is_placed { &job.request.namespace } else { object.namespace() };
        let identity = [object.group(), object.kind(), namespace, object.name()].map(str::to_owned);
        let may_repeat = object.annotation(HOOK).is_some() || object.name().is_empty();
        let place = if may_repeat { kept.len() } else { *places.entry(identity).or_insert(kept.len()) };
        let Some(earlier) = kept.get_mut(place) else {
            kept.push(packed);
            continue;
        };
        let [before, after] = [earlier.unpack(), packed.unpack()].map(|mut copy| {
            copy.set_namespace(None);
            copy.value
        });
        if before != after {
            let clash = format!("{} {} is defined differently in {}", object.kind(), object.name(), earlier.source);
            match rules {
                Rules::Strict => return Err(object.error(format!("{clash}; keep one of the two"))),
                Rules::Helm => job.warn(object.error(format!("{clash}; as with Helm, this one is deployed"))),
            }
        }
        *earlier = packed;
    }
    Ok(kept)
}

fn is_test(object: &Object) -> bool {
    object.annotation(HOOK).is_some_and(|events| events.starts_with("test") && !events.contains(','))
}

fn check_name(object: &Object, may_lack_name: bool) -> Result<(), Error> {
    let metadata = &object.value["metadata"];
    let kind = object.kind();
    let mistyped =
        ["name", "namespace"].into_iter().find(|field| !metadata[field].is_null() && !metadata[field].is_string());
    Err(object.error(match mistyped {
        Some(field) => format!("metadata.{field} of the {kind} is no string; put it in quotes"),
        None if !object.name().is_empty() || may_lack_name => return Ok(()),
        None if metadata["generateName"].is_string() => {
            format!("the {kind} needs a name in place of generateName, which only a hook may have")
        }
        None => format!("the {kind} has no metadata.name"),
    }))
}
