//! The `-o` flag.

use anyhow::Result;
use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For reading
    #[default]
    Text,
    /// For reading, with more columns and nothing left out
    Wide,
    Json,
    Yaml,
}

impl Format {
    /// Prints the value if the format is JSON or YAML, and says whether it did.
    pub fn print(self, value: &impl Serialize) -> Result<bool> {
        let text = match self {
            Self::Text | Self::Wide => return Ok(false),
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => fleet_gocompat::yaml::to_string(&serde_json::to_value(value)?),
        };
        super::raw(&text);
        Ok(true)
    }
}
