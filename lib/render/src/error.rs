use std::fmt;

use fleet_crds::carried::{ENCRYPTED_VALUES, REPOSITORY};

/// Why a bundle does not render, in one line for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    file: Option<String>,
    line: Option<usize>,
    pub(crate) message: String,
    transient: bool,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { file: None, line: None, message: message.into(), transient: false }
    }

    pub(crate) fn at(file: &str, line: impl Into<Option<usize>>, message: impl Into<String>) -> Self {
        Self { file: Some(file.to_owned()), line: line.into(), ..Self::new(message) }
    }

    pub(crate) fn in_file(file: &str, error: fleet_gocompat::Error) -> Self {
        Self::at(file, error.line, error.message)
    }

    pub(crate) fn transient(message: impl Into<String>) -> Self {
        Self { transient: true, ..Self::new(message) }
    }

    /// Whether the same input may render later, because the fault lies with the machine or the cluster.
    pub fn is_transient(&self) -> bool {
        self.transient
    }

    /// The name of the bundle's resource that is at fault.
    pub fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The text without file and line.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(formatter, "{}: {}", location(file, self.line), self.message),
            None => formatter.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

/// `file:line` on one line. A file from elsewhere in the repository is named from the root: `/base/web.yaml`.
pub(crate) fn location(file: &str, line: Option<usize>) -> String {
    let carried = [REPOSITORY, ENCRYPTED_VALUES].iter().find_map(|prefix| file.strip_prefix(prefix));
    let file = carried.map_or_else(|| file.to_owned(), |path| format!("/{path}"));
    let file = file.replace(|letter: char| letter.is_control() || letter.is_whitespace(), " ");
    line.map_or_else(|| file.clone(), |line| format!("{file}:{line}"))
}
