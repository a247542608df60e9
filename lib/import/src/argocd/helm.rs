//! A source's `helm`. Later ones win: `valueFiles`, then `values` or `valuesObject`, then `parameters`.

use fleet_bundle::path;
use fleet_crds::names::MAX_RELEASE_NAME;
use fleet_gocompat::yaml;
use serde_json::Value;

use super::Reader;
use super::source::{follow_revision, name_build_environment, name_capabilities};
use crate::report::Effect;
use crate::resource::{LeftOut, Resource};
use crate::workload::Workload;
use crate::{json, manifests, placeholder};

impl Reader<'_> {
    /// `folder` is the chart's, if it is in this repository.
    pub(super) fn helm(
        &self,
        application: &Resource,
        source: &str,
        folder: Option<&str>,
        workload: &mut Workload,
    ) -> Result<(), LeftOut> {
        let at = format!("{source}/helm");
        let field = |key: &str| format!("{at}/{key}");
        // Tests run only on request.
        application.without_effect(&at, "version skipTests");
        name_capabilities(application, &at);
        application.note_if_set(
            Effect::Differs,
            &field("skipCrds"),
            "has no counterpart: definitions that the cluster lacks are created",
        );
        application.note_if_set(
            Effect::Differs,
            &field("passCredentials"),
            "has no counterpart; list the hosts in the GitRepo's helmRepoURLRegex",
        );
        workload.set("/helm/skipSchemaValidation", application.flag(&field("skipSchemaValidation")));

        let release = application.text_or(&field("releaseName"), application.name());
        if placeholder::is_in(&release) || release.len() > MAX_RELEASE_NAME {
            let message = "differs for each cluster, or is too long, and objects are named after it; set it in a \
                           targetCustomization for each cluster";
            application.note(Effect::Paused, &field("releaseName"), message);
            workload.set("/helm/releaseName", workload.name.clone());
        } else {
            workload.set("/helm/releaseName", release);
        }

        let may_be_missing = application.flag(&field("ignoreMissingValueFiles"));
        let mut files = Vec::new();
        for pointer in application.each(&field("valueFiles")) {
            match self.values_file(application, &pointer, folder, workload) {
                Some(file) if self.probe.repository.file(&file).is_some() => files.push(file),
                Some(file) if may_be_missing && !placeholder::is_in(&file) => {}
                // The chart's own defaults.
                None if application.text(&pointer) == "values.yaml" && files.is_empty() => {}
                _ => application.note(
                    Effect::Paused,
                    &pointer,
                    "is no file of this checkout; add its values to the bundle",
                ),
            }
        }

        let text = application.text(&field("values"));
        let mut values = match application.take(&field("valuesObject")) {
            Value::Null => yaml::parse(&text)
                .map_err(|_| application.leave_out(&field("values"), "is not valid YAML; correct it"))?,
            object => object.clone(),
        };
        for pointer in application.each(&field("parameters")) {
            let name = application.text(&format!("{pointer}/name"));
            let text = application.text(&format!("{pointer}/value"));
            let value = if application.flag(&format!("{pointer}/forceString")) {
                text.as_str().into()
            } else {
                json::helm_typed(&text)
            };
            self.copy_list_from_files(&mut values, &name, &files);
            name_build_environment(application, &pointer);
            if json::set_helm_path(&mut values, &name, value).is_none() {
                application.note(Effect::Paused, &pointer, "has a name that is no path; set the value in helm.values");
            }
        }
        manifests::use_values(workload, &files, values, self.probe.repository);
        Ok(())
    }

    /// `--set a[1].b` changes one item of a list that a file gave, whereas values would replace the whole list.
    fn copy_list_from_files(&self, values: &mut Value, parameter: &str, files: &[String]) {
        let Some((list, _)) = parameter.split_once('[') else { return };
        let pointer = format!("/{}", list.replace('.', "/"));
        let mut given = files.iter().rev().filter_map(|name| self.probe.repository.file(name));
        let from_file = given.find_map(|file| file.values().pointer(&pointer).cloned());
        if let (None, Some(items)) = (values.pointer(&pointer), from_file) {
            json::set_helm_path(values, list, items);
        }
    }

    /// Its path, unless it lies elsewhere.
    fn values_file(
        &self,
        application: &Resource,
        pointer: &str,
        folder: Option<&str>,
        workload: &mut Workload,
    ) -> Option<String> {
        let written = application.text(pointer);
        if let Some((name, rest)) = written.strip_prefix('$').and_then(|rest| rest.split_once('/')) {
            let sources = application.each("/spec/sources");
            let source = sources.iter().find(|source| application.peek(&format!("{source}/ref")) == name)?;
            if !self.is_own(&application.text(&format!("{source}/repoURL"))) {
                return None;
            }
            follow_revision(application, &format!("{source}/targetRevision"), workload);
            return path::resolve("", rest);
        }
        let folder = folder?;
        match written.strip_prefix('/') {
            _ if written.contains("://") => None,
            Some(from_root) => path::resolve("", from_root),
            None => path::resolve(folder, &written),
        }
    }
}
