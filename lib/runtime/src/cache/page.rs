//! One page of a list. Its objects are parsed later, while the API server makes the next page.

use kube::api::ListParams;
use kube::core::{ListMeta, Request};
use kube::{Api, Resource};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

#[derive(Deserialize)]
pub struct Page {
    #[serde(default)]
    pub metadata: ListMeta,
    /// An empty list of metadata has `null` here.
    items: Option<Vec<Box<RawValue>>>,
}

impl Page {
    /// Sends the request at once, not when the answer is awaited.
    pub fn request<K: Resource + Clone>(
        api: &Api<K>,
        parameters: &ListParams,
    ) -> impl Future<Output = kube::Result<Self>> + use<K> {
        let requests = Request::new(api.resource_url());
        let request = if K::metadata_api() { requests.list_metadata(parameters) } else { requests.list(parameters) };
        let client = api.clone().into_client();
        let exchange = async move { client.request(request.map_err(kube::Error::BuildRequest)?).await };
        let task = AbortOnDropHandle::new(tokio::spawn(exchange));
        async { task.await.map_err(|error| kube::Error::Service(error.into()))? }
    }

    pub fn continue_token(&self) -> Option<String> {
        self.metadata.continue_.clone().filter(|token| !token.is_empty())
    }

    pub fn items(&self) -> impl Iterator<Item = &RawValue> {
        self.items.iter().flatten().map(Box::as_ref)
    }
}
