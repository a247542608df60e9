//! The `manifest` of a release record. It is parsed at most once, since that is most of what a large bundle costs.

use fleet_render::PackedObject;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::memory;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ManifestText {
    text: String,
    #[serde(skip)]
    objects: OnceCell<Vec<PackedObject>>,
}

impl ManifestText {
    /// `objects` are those that the renderer wrote the text from.
    pub fn rendered(text: String, objects: Vec<PackedObject>) -> Self {
        Self { text, objects: objects.into() }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub async fn objects(&self) -> Result<&[PackedObject], fleet_render::Error> {
        let parse = || memory::parse_in_turn(&self.text, fleet_render::manifest::parse_packed);
        Ok(self.objects.get_or_try_init(parse).await?)
    }
}

impl From<&str> for ManifestText {
    fn from(text: &str) -> Self {
        Self { text: text.to_owned(), objects: OnceCell::new() }
    }
}
