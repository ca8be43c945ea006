//! What the server needs of a client.

use std::sync::Arc;

use hostq_shared::{ServerExt, fold::JobFold, trust::Trust};

use crate::{Client, JobStatus, client::Identity};

impl ServerExt for Client {
    type Status = JobStatus;

    fn acting_for(&self, submitter: String, trust: Trust) -> Self {
        Self(self.0.clone(), Arc::new(Identity { submitter, trust }))
    }

    fn status_from(fold: &JobFold) -> JobStatus {
        JobStatus::of(fold)
    }
}
