//! `.fleetignore` files. Unlike git's, their patterns see only the last name of a path.

use fleet_gocompat::text;
use globset::GlobMatcher;

use crate::{Problem, path};

pub(crate) const FILE_NAME: &str = ".fleetignore";

pub(crate) enum Rule {
    Name(GlobMatcher),
    /// `name/*`
    Folder(String),
}

impl Rule {
    pub fn matches(&self, name: &str, is_folder: bool) -> bool {
        match self {
            Self::Name(pattern) => pattern.is_match(name),
            Self::Folder(folder) => is_folder && folder == name,
        }
    }
}

pub(crate) fn parse(file: &str, bytes: &[u8], warnings: &mut Vec<Problem>) -> Result<Vec<Rule>, Problem> {
    let text = text::decode(bytes).map_err(|error| Problem::syntax(file, error))?;
    let mut rules = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let pattern = trim_unescaped(line);
        let mut warn = |message: String| warnings.push(Problem::new(file, message).at(number));
        match pattern.strip_suffix("/*") {
            _ if pattern.is_empty() || pattern.starts_with('#') => {}
            Some(folder) if !folder.contains('/') => rules.push(Rule::Folder(folder.to_owned())),
            _ if pattern.contains('/') => {
                let name = path::split(pattern.trim_end_matches(['/', '*'])).1;
                warn(format!("{pattern:?} has no effect: patterns match a single name at any depth, such as {name:?}"));
            }
            _ => {
                if pattern.starts_with('!') {
                    warn(format!("{pattern:?} brings nothing back: {FILE_NAME} has no negation"));
                }
                let pattern = path::name_pattern(pattern).map_err(|message| Problem::new(file, message).at(number))?;
                rules.push(Rule::Name(pattern));
            }
        }
    }
    Ok(rules)
}

fn trim_unescaped(line: &str) -> &str {
    let trimmed = line.trim_end();
    if trimmed.ends_with('\\') { line.get(..=trimmed.len()).unwrap_or(trimmed) } else { trimmed }
}
