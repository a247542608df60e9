//! The files that a bundle carries: its folder's, those it names elsewhere, and downloaded charts.

use std::collections::BTreeSet;

use fleet_crds::HelmOptions;

use super::Reader;
use crate::{
    ChartRequest, Files, MemoryTree, Problem,
    charts::{self, Completer, METADATA_FILE},
    collect::Collected,
    fleet_yaml::FleetYaml,
    path,
    repository::{Found, Repository},
};

impl Reader<'_> {
    pub(super) fn resources(&mut self, fleet_yaml: &FleetYaml) -> Result<Files, Problem> {
        let left_out = self.left_out(fleet_yaml)?;
        let Collected { mut files, nested_problems } = self.own_files(&left_out)?;
        let mut elsewhere = Files::new();
        let complete = !fleet_yaml.options.helm.as_ref().is_some_and(|helm| helm.disable_dependency_update);
        let (no_chart, mut done) = (HelmOptions::default(), BTreeSet::new());

        for (at, options) in fleet_yaml.all_options() {
            let Some(helm) = options.helm.as_ref().or(at.is_empty().then_some(&no_chart)) else { continue };
            let Some(chart) = self.local_chart(&at, helm)? else {
                let folder = charts::download_folder(helm);
                if done.insert(folder.clone()) {
                    let downloaded = self.download(&at, helm, &left_out, complete)?;
                    files.extend(downloaded.into_iter().map(|(name, bytes)| (path::join(&folder, &name), bytes)));
                }
                continue;
            };
            if !done.insert(chart.clone()) {
                continue;
            }
            if let Some(inside) = path::within(&chart, &self.folder.path) {
                let is_chart = files.contains_key(&path::join(inside, METADATA_FILE));
                match nested_problems.iter().find(|(name, _)| is_chart && path::within(name, inside).is_some()) {
                    Some((_, problem)) => return Err(problem.clone()),
                    None if is_chart && complete => {
                        self.completer(self.repository).complete(&mut files, inside, &chart)?
                    }
                    None => {}
                }
            } else {
                self.carry_folder(&chart, &mut elsewhere)?;
                if complete {
                    self.completer(self.repository).complete(&mut elsewhere, &chart, &chart)?;
                }
            }
        }
        self.carry_kustomize_bases(fleet_yaml, &mut elsewhere)?;
        files.extend(self.as_resources(elsewhere));
        Ok(files)
    }

    /// The files that become options. Fleet also drops a top-level file that shares only its name with one.
    fn left_out(&mut self, fleet_yaml: &FleetYaml) -> Result<BTreeSet<String>, Problem> {
        let mut names = BTreeSet::from(["fleet.yaml".to_owned(), self.folder.options_file.clone()]);
        let listed =
            || fleet_yaml.all_options().filter_map(|(at, options)| Some((at, &options.helm.as_ref()?.values_files)));
        let paths = listed().flat_map(|(_, files)| files).filter_map(|file| path::resolve(&self.folder.path, file));
        let paths: BTreeSet<_> = paths.collect();
        for (at, files) in listed() {
            for (index, written) in files.iter().enumerate() {
                let name = path::split(written).1;
                names.extend([written.clone(), name.to_owned()]);
                let namesake = path::join(&self.folder.path, name);
                if !paths.contains(&namesake) && !name.is_empty() && self.repository.find(&namesake)?.is_some() {
                    let message = format!(
                        "{namesake} is left out of the bundle, since it has the name of this values file; rename one"
                    );
                    self.warn(&format!("{at}/helm/valuesFiles/{index}"), message);
                }
            }
        }
        Ok(names)
    }

    fn own_files(&mut self, left_out: &BTreeSet<String>) -> Result<Collected, Problem> {
        let folder = &self.folder.path;
        let found = self.repository.find(folder)?.filter(|found| found.is_folder);
        let found = found.ok_or_else(|| Problem::new(folder, "this folder does not exist"))?;
        // As on Fleet, a dot before its name puts a bundle's folder to rest.
        if path::split(folder).1.starts_with('.') {
            return Ok(Collected::default());
        }
        self.collector.folder(self.repository, &found, left_out)
    }

    /// The path that `helm.chart` names in the repository; `None` if the chart is to be downloaded.
    fn local_chart(&self, at: &str, helm: &HelmOptions) -> Result<Option<String>, Problem> {
        if !helm.repo.is_empty() {
            return Ok(None);
        }
        let problem = |message: String| self.places.problem(&format!("{at}/helm/chart"), message);
        let chart = path::resolve(&self.folder.path, &helm.chart);
        match chart {
            Some(chart) if self.repository.find(&chart)?.is_some() => Ok(Some(chart)),
            _ if charts::is_address(&helm.chart) => Ok(None),
            None => Err(problem("helm.chart lies outside the repository".into())),
            Some(chart) => Err(problem(format!(
                "helm.chart is no folder of the repository ({chart} does not exist), and no helm.repo is set{}",
                self.repository.suggestion(&chart)
            ))),
        }
    }

    fn download(
        &mut self,
        at: &str,
        helm: &HelmOptions,
        left_out: &BTreeSet<String>,
        complete: bool,
    ) -> Result<Files, Problem> {
        let places = self.places;
        let blame = |message: String| places.problem(&format!("{at}/helm"), message);
        let folder = path::shown(&self.folder.path);
        let request = ChartRequest { folder, repo: &helm.repo, chart: &helm.chart, version: &helm.version };
        let downloaded = self.charts.files(&request);
        let tree = MemoryTree::new(
            downloaded.map_err(|error| blame(format!("the chart cannot be downloaded: {error}")).transient())?,
        );
        let download = Repository::new(&tree);
        let within_chart = |problem: Problem| Problem {
            transient: problem.transient,
            ..blame(format!("in the downloaded chart, {problem}"))
        };

        // Slips in another's chart are not the user's to mend.
        let earlier_warnings = self.collector.warnings.len();
        let root = Found { path: String::new(), is_folder: true };
        let mut files =
            self.collector.folder(&download, &root, left_out).and_then(Collected::whole).map_err(within_chart)?;
        let tops = files
            .keys()
            .map(|name| path::split(name))
            .filter(|(top, name)| *name == METADATA_FILE && !top.contains('/'));
        let Some(top) = tops.map(|(top, _)| top.to_owned()).min() else {
            return Err(blame(format!("the download holds no {METADATA_FILE} at its top or one folder down")));
        };
        if complete {
            self.completer(&download).complete(&mut files, &top, &top).map_err(within_chart)?;
        }
        self.collector.warnings.truncate(earlier_warnings);
        Ok(files)
    }

    fn completer<'b>(&'b mut self, repository: &'b Repository<'b>) -> Completer<'b> {
        Completer { repository, source: self.charts, bundle_folder: &self.folder.path, collector: &mut self.collector }
    }
}
