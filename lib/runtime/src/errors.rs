//! Kubernetes errors as people should read them.

use std::error::Error;

/// One line without kube's debug dump: the API server's own message, or the first cause of a failed connection.
pub fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.clone();
    }
    let mut cause: &dyn Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
