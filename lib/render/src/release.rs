//! Turns rendered objects into the parts of a release.

use std::collections::HashMap;

use crate::documents::Gathered;
use crate::hook::HOOK;
use crate::job::Job;
use crate::{Error, Hook, Object, Rendered, helm, manifest, metadata, order};

pub(crate) fn assemble(job: &Job, all: Vec<Object>, output: helm::Output) -> Result<Rendered, Error> {
    let (mut objects, mut hooks) = (Vec::new(), Vec::new());
    for mut object in all {
        check_name(&object)?;
        metadata::stamp(job, &mut object);
        match object.annotation(HOOK).map(|events| (events, Hook::of(&object))) {
            None => objects.push(object),
            Some((_, Some(hook))) => hooks.push(hook),
            Some((events, None)) => job.warn(object.error(format!("skipped, as {events:?} names an unknown hook"))),
        }
    }
    // Once they are stamped, so that a manifest which is recorded can be read back.
    let mut gathered = Gathered::default();
    gathered.add(objects)?;
    let mut objects = without_repeats(job, gathered.objects, |earlier, later| {
        let (kind, name, place) = (later.kind(), later.name(), &earlier.source);
        job.warn(later.error(format!("{kind} {name} replaces the one from {place}")));
        Ok(())
    })?;
    order::sort_for_install(&mut objects);
    hooks.sort_by_cached_key(Hook::running_order);
    let helm::Output { crds, chart, config, notes, .. } = output;
    crds.iter().try_for_each(check_name)?;
    let manifest = manifest::write(&objects);
    Ok(Rendered { objects, hooks, crds, manifest, chart, config, notes, warnings: job.warnings() })
}

/// Keeps the last definition of each object, and tells `on_clash` of two that differ. Hooks may share a name.
pub(crate) fn without_repeats(
    job: &Job,
    objects: Vec<Object>,
    on_clash: impl Fn(&Object, &Object) -> Result<(), Error>,
) -> Result<Vec<Object>, Error> {
    let mut kept: Vec<Object> = Vec::with_capacity(objects.len());
    let mut places = HashMap::new();
    for object in objects {
        let is_placed = object.namespace().is_empty() || !job.request.options.namespace.is_empty();
        let namespace = if is_placed { &job.request.namespace } else { object.namespace() };
        let identity = [object.group(), object.kind(), namespace, object.name()].map(str::to_owned);
        let may_repeat = object.annotation(HOOK).is_some() || object.name().is_empty();
        let place = if may_repeat { kept.len() } else { *places.entry(identity).or_insert(kept.len()) };
        let Some(earlier) = kept.get_mut(place) else {
            kept.push(object);
            continue;
        };
        let [before, after] = [earlier.clone(), object.clone()].map(|mut copy| {
            copy.set_namespace(None);
            copy.value
        });
        if before != after {
            on_clash(earlier, &object)?;
        }
        *earlier = object;
    }
    Ok(kept)
}

fn check_name(object: &Object) -> Result<(), Error> {
    let (metadata, kind) = (&object.value["metadata"], object.kind());
    let never_runs = object.annotation(HOOK).is_some_and(|events| events.starts_with("test") && !events.contains(','));
    let mistyped =
        ["name", "namespace"].into_iter().find(|field| !metadata[field].is_null() && !metadata[field].is_string());
    Err(object.error(match mistyped {
        Some(field) => format!("metadata.{field} of the {kind} is no string; put it in quotes"),
        None if !object.name().is_empty() || never_runs => return Ok(()),
        None if object.group() == "kustomize.config.k8s.io" => {
            "a kustomization is built only if it is named kustomization.yaml and lies in the bundle's folder or in \
             kustomize.dir"
                .into()
        }
        None if metadata["generateName"].is_string() => format!("the {kind} needs a name in place of generateName"),
        None => format!("the {kind} has no metadata.name"),
    }))
}
