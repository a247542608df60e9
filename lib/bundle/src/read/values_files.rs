//! `helm.valuesFiles`: plain files are merged into the values here; encrypted ones travel on for the agent to open.

use fleet_crds::carried::ENCRYPTED_VALUES;
use fleet_gocompat::{text, yaml};
use serde_json::{Map, Value};

use super::Reader;
use crate::{
    Files, Problem,
    fleet_yaml::{self, FleetYaml},
    path, values,
};

impl Reader<'_> {
    /// Returns the encrypted files as further resources.
    pub(super) fn merge_values_files(&mut self, fleet_yaml: &mut FleetYaml) -> Result<Files, Problem> {
        let mut encrypted = Files::new();
        for (at, options) in fleet_yaml.all_options_mut() {
            let Some(helm) = &mut options.helm else { continue };
            if at.is_empty() && helm.chart.is_empty() && helm.repo.is_empty() {
                continue;
            }
            let mut merged = helm.values.clone().unwrap_or_default();
            for (index, written) in helm.values_files.iter_mut().enumerate() {
                let (file, bytes) = self.values_file(&format!("{at}/helm/valuesFiles/{index}"), written)?;
                let values = self.parse_values(&file, &bytes)?;
                if values.get("sops").is_some_and(|sops| sops.get("mac").is_some()) {
                    *written = format!("{ENCRYPTED_VALUES}{file}");
                    encrypted.insert(written.clone(), bytes);
                } else {
                    values::merge(&mut merged, &values);
                }
            }
            if !merged.is_empty() {
                helm.values = Some(merged);
            }
        }
        Ok(encrypted)
    }

    fn values_file(&mut self, pointer: &str, written: &str) -> Result<(String, Vec<u8>), Problem> {
        let problem = |fault: String| self.places.problem(pointer, format!("the values file {written:?} {fault}"));
        let file =
            path::resolve(&self.folder.path, written).ok_or_else(|| problem("lies outside the repository".into()))?;
        let bytes = self.repository.settings(&file)?;
        let bytes = bytes.ok_or_else(|| problem(format!("does not exist{}", self.repository.suggestion(&file))))?;
        self.collector.charge(bytes.len())?;
        Ok((file, bytes))
    }

    fn parse_values(&mut self, file: &str, bytes: &[u8]) -> Result<Map<String, Value>, Problem> {
        let text = text::decode(bytes).map_err(|error| Problem::syntax(file, error))?;
        let documents = yaml::documents(&text).map_err(|error| Problem::syntax(file, error))?;
        self.collector.warnings.extend(fleet_yaml::slips(file, &text, &documents));
        match documents.into_iter().next().map(|document| (document.line, document.value)) {
            None => Ok(Map::new()),
            Some((_, Value::Object(values))) => Ok(values),
            Some((line, Value::String(text))) if yaml::has_false_space(&text) => {
                Err(Problem::new(file, yaml::FALSE_SPACE).at(line))
            }
            Some((line, _)) => Err(Problem::new(file, "a values file must be a map of keys to values").at(line)),
        }
    }
}
