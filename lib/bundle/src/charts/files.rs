//! Where Helm's choice of a chart's files differs from a bundle's in a way that shows in what is deployed.
//!
//! Other differences are left, so that the Bundle keeps the files, and so the ID, that Fleet gives it.

use fleet_crds::carried;
use fleet_gocompat::text;

use crate::{
    EntryKind, Problem,
    collect::{Collected, Hidden},
    ignore::Rule,
    path,
};

pub(crate) const IGNORE_FILE: &str = ".helmignore";

/// No chart means these by a pattern.
const OF_TOOLS: [&str; 7] =
    [".gitkeep", ".keep", ".gitignore", ".gitattributes", ".DS_Store", IGNORE_FILE, ".fleetignore"];

pub(crate) struct Helmignore<'a> {
    chart: &'a str,
    rules: Vec<Rule>,
}

impl<'a> Helmignore<'a> {
    pub fn parse(file: &str, chart: &'a str, bytes: &[u8]) -> Result<Self, Problem> {
        let text = text::decode(bytes).map_err(|error| Problem::syntax(file, error))?;
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        // Go takes some patterns that our library refuses, and a chart must not fail for a line about an editor.
        let rules = lines.filter_map(|line| Rule::new(chart, line).ok());
        // Helm's negation drops all that it does not match, which no working chart can rely on.
        Ok(Self { chart, rules: rules.filter(|rule| !rule.is_negated()).collect() })
    }

    pub fn drops_manifest(&self, name: &str) -> bool {
        let Some(relative) = path::within(name, self.chart) else { return false };
        let is_manifest = relative.split('/').any(|folder| folder == "templates" || folder == "crds");
        is_manifest && self.lists(name, false)
    }

    /// Whether it lists the file or folder, or a folder above it.
    pub fn lists(&self, name: &str, is_folder: bool) -> bool {
        let parents =
            name.match_indices('/').filter(|(end, _)| *end > self.chart.len()).map(|(end, _)| (&name[..end], true));
        parents
            .chain([(name, is_folder)])
            .any(|(name, is_folder)| self.rules.iter().any(|rule| rule.matches(name, is_folder)))
    }
}

/// The hidden files of a chart that its templates name, or may reach with a pattern.
pub(crate) fn hidden_files_in_use(collected: &Collected, chart: &str) -> Vec<Hidden> {
    let is_template = |name: &str| name.split('/').any(|step| step == "templates" || step == "values.yaml");
    let templates = collected.files.iter().filter(|(name, _)| path::within(name, chart).is_some_and(is_template));
    let texts: Vec<_> = templates.filter_map(|(_, bytes)| text::decode(bytes).ok()).collect();
    let mentions = |words: &str| texts.iter().any(|text| text.contains(words));
    if !mentions(".Files") {
        return Vec::new();
    }
    let uses_patterns = mentions(".Files.Glob");
    let is_in_use = |hidden: &&Hidden| {
        let Some(relative) = path::within(&hidden.name, chart) else { return false };
        let (folder, name) = path::split(relative);
        let is_named = ['"', '/', '`'].iter().any(|before| mentions(&format!("{before}{name}")));
        let may_match = uses_patterns && !folder.is_empty() && hidden.kind != EntryKind::Folder;
        let is_data = !is_template(folder) && !OF_TOOLS.contains(&name) && !carried::is_reserved(&hidden.name);
        is_data && (is_named || may_match)
    };
    collected.hidden.iter().filter(is_in_use).cloned().collect()
}
