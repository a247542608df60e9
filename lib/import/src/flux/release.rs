//! From a HelmRelease to a workload.

use fleet_crds::names::{self, MAX_RELEASE_NAME};
use jiff::SignedDuration;

use super::cluster::{Cluster, Known, key_of};
use super::kustomization::{carry_over_common_fields, refuse_unreadable};
use crate::report::Effect;
use crate::resource::{LeftOut, Resource};
use crate::workload::{Content, Overlay, Workload};
use crate::{json, manifests};

const FLUX_CHARTS: [&str; 4] = ["flux2", "flux2-sync", "flux-operator", "flux-instance"];

impl Cluster<'_> {
    pub(super) fn release(&self, known: &Known) -> Result<Workload, LeftOut> {
        let release = known.resource.as_ref();
        refuse_unreadable(release)?;
        let mut workload = self.workload(release);
        let files = self.chart(release, &mut workload)?;
        manifests::refuse_the_tools_chart(release, &workload, &FLUX_CHARTS)?;
        self.values(release, files, &mut workload);

        let (_, own_namespace, _) = key_of(release);
        let namespace = release.text_or("/spec/targetNamespace", &own_namespace);
        // The agent finds the records in either of these.
        if ![&namespace, &own_namespace].contains(&&release.text_or("/spec/storageNamespace", &own_namespace)) {
            let message = "is not where the agent looks for the release's records; copy its Secrets sh.helm.release.v1.* \
                           to the release's namespace, or install hooks run again";
            release.note(Effect::Paused, "/spec/storageNamespace", message);
        }
        workload.set("/defaultNamespace", namespace);
        workload.set("/helm/releaseName", release_name(release));
        carry_over_common_fields(release, &mut workload);
        carry_over_actions(release, &mut workload);
        carry_over_drift(release, &mut workload);

        let mut overlay = Overlay::default();
        for at in release.each("/spec/postRenderers") {
            manifests::add_patches(&mut overlay, release, &format!("{at}/kustomize/patches"));
            for image in json::items(release.take(&format!("{at}/kustomize/images"))) {
                json::push(&mut overlay.settings["images"], image.clone());
            }
        }
        manifests::add_metadata(&mut overlay, release, "/spec/commonMetadata");
        if overlay != Overlay::default() {
            workload.content = Content::Overlay(overlay);
        }
        Ok(workload)
    }
}

fn release_name(release: &Resource) -> String {
    let composed = match release.text("/spec/targetNamespace") {
        namespace if namespace.is_empty() => release.name().to_owned(),
        namespace => format!("{namespace}-{}", release.name()),
    };
    let name = release.text_or("/spec/releaseName", &composed);
    if name.len() <= MAX_RELEASE_NAME {
        return name;
    }
    format!("{}-{}", name.chars().take(40).collect::<String>(), &names::sha256(&name)[..12])
}

/// `install`, `upgrade` and the like. The agent has its own retries, and always applies server-side.
fn carry_over_actions(release: &Resource, workload: &mut Workload) {
    release.without_effect("/spec", "interval persistentClient waitStrategy rollback");
    release.without_effect("/spec/install", "timeout strategy remediation createNamespace replace serverSideApply");
    release.without_effect("/spec/upgrade", "strategy cleanupOnFail serverSideApply chartNameChangeStrategy");
    release.without_effect("/spec/uninstall", "timeout keepHistory disableWait deletionPropagation");
    for action in ["/spec/install", "/spec/upgrade"] {
        release.without_effect(action, "disableWait disableWaitForJobs disableOpenAPIValidation disableTakeOwnership");
        workload.set("/helm/skipSchemaValidation", release.flag(&format!("{action}/disableSchemaValidation")));
        release.note_if_set(Effect::Paused, &format!("{action}/disableHooks"), NO_HOOK_SWITCH);
    }
    release.note_if_set(Effect::Differs, "/spec/uninstall/disableHooks", NO_HOOK_SWITCH);
    release.note_if_set(
        Effect::Paused,
        "/spec/upgrade/preserveValues",
        "has no counterpart; add what `helm get values` shows to the bundle",
    );
    if release.flag("/spec/install/skipCRDs") || release.text("/spec/install/crds") == "Skip" {
        release.note(
            Effect::Differs,
            "/spec/install/crds",
            "are skipped by Flux, but here those that the cluster lacks are created",
        );
    }
    if release.text("/spec/upgrade/crds") == "CreateReplace" {
        release.note(
            Effect::Differs,
            "/spec/upgrade/crds",
            "are not upgraded here; if the chart has a crds/ folder, deploy that as a bundle",
        );
    }
    workload.set("/helm/force", release.flag("/spec/upgrade/force"));
    workload.set("/helm/maxHistory", release.take("/spec/maxHistory").as_u64().filter(|count| *count > 0));

    let remediation = release.take("/spec/upgrade/remediation");
    let retries = remediation["retries"].as_i64().unwrap_or(0);
    let is_retried_as_it_is = release.peek("/spec/upgrade/strategy/name") == "RetryOnFailure";
    workload.set(
        "/helm/atomic",
        !is_retried_as_it_is && remediation["remediateLastFailure"].as_bool().unwrap_or(retries > 0),
    );

    // Flux waits for readiness before it runs the `post-` hooks, unless it is told not to.
    let timeout = release.text_or("/spec/upgrade/timeout", &release.text_or("/spec/timeout", "5m"));
    let waits = !release.flag("/spec/install/disableWait") && !release.flag("/spec/upgrade/disableWait");
    match timeout.parse::<SignedDuration>() {
        Ok(timeout) if waits => workload.set("/helm/timeoutSeconds", timeout.as_secs()),
        Ok(_) => {}
        Err(_) => release.note(Effect::Differs, "/spec/timeout", "is no duration; set helm.timeoutSeconds"),
    }

    release.without_effect("/spec/test", "timeout");
    if !release.flag("/spec/test/enable") {
        release.without_effect("/spec", "test");
    } else if release.flag("/spec/test/ignoreFailures") || release.has("/spec/test/filters") {
        release.note(
            Effect::Differs,
            "/spec/test",
            "ignores or filters tests, and here any failure holds a rollout; set helm.runTests if they all pass",
        );
    } else {
        workload.set("/helm/runTests", true);
    }
}

const NO_HOOK_SWITCH: &str = "has no counterpart, so the chart's hooks run; turn them off in its values";

fn carry_over_drift(release: &Resource, workload: &mut Workload) {
    workload.set("/correctDrift/enabled", release.text("/spec/driftDetection/mode") == "enabled");
    for at in release.each("/spec/driftDetection/ignore") {
        let rule = release.take(&at);
        let target = |key: &str, default| {
            Some(json::text(&rule["target"], &format!("/{key}"))).filter(|text| !text.is_empty()).unwrap_or(default)
        };
        let is_plain = json::entries(&rule["target"])
            .all(|(key, value)| !key.ends_with("Selector") && !json::printed(value).contains(['*', '|', '(', '[']));
        if is_plain && !json::items(&rule["paths"]).iter().any(|path| path == "") {
            let entry = manifests::ignored_fields(
                target("group", "*"),
                target("kind", "*"),
                target("namespace", ""),
                target("name", ""),
                &rule["paths"],
            );
            json::push(&mut workload.options["diff"]["comparePatches"], entry);
        } else {
            release.note(
                Effect::Differs,
                &at,
                "has a selector or a pattern, or ignores whole objects; list the fields in diff.comparePatches",
            );
        }
    }
}
