//! An Application's `syncPolicy`, `ignoreDifferences` and annotations.

use super::application::Generated;
use crate::report::Effect;
use crate::resource::Resource;
use crate::workload::Workload;
use crate::{json, manifests};

const AUTOMATED: &str = "/spec/syncPolicy/automated";
/// The sync options that say what the agent does anyway, or that only tune how Argo CD works.
const WITHOUT_EFFECT: &str = "CreateNamespace ServerSideApply ApplyOutOfSyncOnly \
    SkipDryRunOnMissingResource RespectIgnoreDifferences FailOnSharedResource ClientSideApplyMigration";
/// How the annotations begin by which Argo CD and its add-ons treat an Application differently.
const ANNOTATIONS: [(&str, Effect, &str); 3] = [
    (
        "argocd-image-updater.argoproj.io/image-list",
        Effect::Paused,
        "has no counterpart, and newer images may run than git names; commit those that run",
    ),
    (
        "argocd.argoproj.io/skip-reconcile",
        Effect::Paused,
        "may keep Argo CD from syncing; remove `paused` to follow git",
    ),
    ("notifications.argoproj.io/", Effect::Differs, "is not carried over; set the GitRepo's `notifications`"),
];

pub fn carry_over(application: &Resource, generated: Option<&Generated>, workload: &mut Workload) {
    for (key, _) in json::entries(application.peek("/metadata/annotations")) {
        if let Some((_, effect, message)) = ANNOTATIONS.iter().find(|(start, ..)| key.starts_with(start)) {
            application.note(*effect, &format!("/metadata/annotations/{}", key.replace('/', "~1")), message);
        }
    }
    application.without_effect("/spec/syncPolicy", "retry automated/allowEmpty");
    let is_disabled = application.take(&format!("{AUTOMATED}/enabled")) == false;
    let prunes = application.flag(&format!("{AUTOMATED}/prune"));
    workload.set("/correctDrift/enabled", application.flag(&format!("{AUTOMATED}/selfHeal")) && !is_disabled);
    if application.peek(AUTOMATED).is_null() || is_disabled {
        application.note(Effect::Paused, AUTOMATED, "is off, so people sync it by hand; remove `paused` to follow git");
    } else if !prunes {
        application.note(Effect::Differs, &format!("{AUTOMATED}/prune"), manifests::ALWAYS_PRUNES);
    }

    let finalizers = json::items(application.peek("/metadata/finalizers"));
    let cascades = finalizers.iter().any(|finalizer| json::printed(finalizer).starts_with("resources-finalizer."));
    workload.set("/keepResources", !cascades && generated.is_none_or(|generated| generated.keeps_resources));

    for at in application.each("/spec/syncPolicy/syncOptions") {
        let option = application.text(&at);
        match option.split_once('=').unwrap_or((&option, "")) {
            (name, _) if WITHOUT_EFFECT.split_whitespace().any(|known| known == name) => {}
            ("Validate", "true") | ("Replace" | "Force" | "PruneLast", "false") => {}
            ("PrunePropagationPolicy", "foreground" | "background") => {}
            ("PruneLast" | "Prune", _) => {
                let message = format!("is {option}, which counts only on an object; annotate those that need it");
                application.note(Effect::Differs, &at, &message);
            }
            ("Replace", _) => workload.set("/helm/force", true),
            ("Delete", "false") => workload.set("/keepResources", true),
            _ => {
                application.note(Effect::Differs, &at, &format!("is {option}, which has no counterpart; do without it"))
            }
        }
    }
    let metadata = "/spec/syncPolicy/managedNamespaceMetadata";
    workload.set("/namespaceLabels", application.take(&format!("{metadata}/labels")).clone());
    workload.set("/namespaceAnnotations", application.take(&format!("{metadata}/annotations")).clone());

    for at in application.each("/spec/ignoreDifferences") {
        let [group, kind, namespace, name] =
            ["group", "kind", "namespace", "name"].map(|key| application.text(&format!("{at}/{key}")));
        let pointers = application.take(&format!("{at}/jsonPointers"));
        if !json::is_empty(pointers) {
            let entry = manifests::ignored_fields(&group, &kind, &namespace, &name, pointers);
            json::push(&mut workload.options["diff"]["comparePatches"], entry);
        }
        for key in ["jqPathExpressions", "managedFieldsManagers"] {
            let message = "has no counterpart; if the bundle shows as Modified, list the fields in diff.comparePatches";
            application.note_if_set(Effect::Differs, &format!("{at}/{key}"), message);
        }
    }
}
