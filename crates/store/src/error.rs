use std::error::Error;
use std::io;

use cohortex_task::Digest;
use thiserror::Error;

/// The kind decides what happens to the task that met it.
#[derive(Clone, Debug, Error)]
pub enum StoreError {
    #[error("the stored blob {0:?} is missing or damaged")]
    Damaged(Digest),
    #[error("{0} changed while it was in use")]
    Changed(String),
    #[error("no space is left in the store")]
    Full,
    /// Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    /// Trying again will not help.
    #[error("{0}")]
    Refused(String),
}

impl StoreError {
    pub fn from_io(what: &str, error: &io::Error) -> Self {
        use io::ErrorKind::*;
        match error.kind() {
            StorageFull | QuotaExceeded => Self::Full,
            PermissionDenied | ReadOnlyFilesystem | IsADirectory | NotADirectory => {
                Self::Refused(format!("{what}: {error}"))
            }
            _ => Self::Unavailable(format!("{what}: {error}")),
        }
    }

    pub(crate) fn from_object(what: &str, error: &object_store::Error) -> Self {
        use object_store::Error::{PermissionDenied, Unauthenticated};
        let mut causes = std::iter::successors(Some(error as &(dyn Error + 'static)), |&cause| cause.source());
        let text = format!("{what}: {error}");
        if let Some(error) = causes.find_map(|cause| cause.downcast_ref::<io::Error>()) {
            Self::from_io(what, error)
        } else if ["507 Insufficient Storage", "QuotaExceeded"].iter().any(|sign| text.contains(sign)) {
            Self::Full
        } else if matches!(error, PermissionDenied { .. } | Unauthenticated { .. })
            || ["NoSuchBucket", "403 Forbidden"].iter().any(|sign| text.contains(sign))
        {
            Self::Refused(text)
        } else {
            Self::Unavailable(text)
        }
    }
}
