//! The ID of one task, and IDs that name either a job or a task.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::{JobId, JobIdError};

/// One task of one job, written `JOB/TASK`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct TaskId {
    /// Its job.
    pub job: JobId,
    /// Its number in the job, from 0.
    pub task: u32,
}

/// A whole job, or one task of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct JobOrTask {
    /// The job.
    pub job: JobId,
    /// The task's number, if only one task is meant.
    pub task: Option<u32>,
}

impl From<JobId> for JobOrTask {
    fn from(job: JobId) -> Self {
        Self { job, task: None }
    }
}

impl From<TaskId> for JobOrTask {
    fn from(TaskId { job, task }: TaskId) -> Self {
        Self { job, task: Some(task) }
    }
}

impl FromStr for JobOrTask {
    type Err = JobIdError;

    fn from_str(typed: &str) -> Result<Self, JobIdError> {
        let split = JobId::without_wrapping(typed).split_once('/');
        let Some((Ok(job), task)) = split.map(|(job, task)| (job.parse(), task)) else {
            return typed.parse::<JobId>().map(Self::from);
        };
        let why = "what follows the / must be a task's number, from 0";
        Ok(Self { job, task: Some(task.parse().map_err(|_| JobIdError::of_task(typed, why))?) })
    }
}

impl FromStr for TaskId {
    type Err = JobIdError;

    fn from_str(typed: &str) -> Result<Self, JobIdError> {
        let JobOrTask { job, task } = typed.parse()?;
        let no_number = || JobIdError::of_task(typed, "write it as JOB/TASK");
        Ok(Self { job, task: task.ok_or_else(no_number)? })
    }
}

impl TryFrom<String> for TaskId {
    type Error = JobIdError;

    fn try_from(text: String) -> Result<Self, JobIdError> {
        text.parse()
    }
}

impl TryFrom<String> for JobOrTask {
    type Error = JobIdError;

    fn try_from(text: String) -> Result<Self, JobIdError> {
        text.parse()
    }
}

impl Serialize for JobOrTask {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl Serialize for TaskId {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.job, self.task)
    }
}

impl fmt::Display for JobOrTask {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.task {
            Some(task) => TaskId { job: self.job, task }.fmt(formatter),
            None => self.job.fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: &str = "019b5a3c-7e10-7c42-9d5e-3f6a8b1c2d4e";

    #[test]
    fn a_task_id_is_read_as_people_paste_it_and_a_mistake_is_named() {
        let id: TaskId = format!("\"{}/12\"\r", JOB.to_uppercase()).parse().unwrap();
        assert_eq!(id.to_string(), format!("{JOB}/12"));
        for (typed, cause) in [
            (format!("{JOB}/"), "a task's number"),
            (format!("{JOB}/web1"), "a task's number"),
            (format!("{JOB}/-1"), "a task's number"),
            (JOB.into(), "JOB/TASK"),
            ("etc/hosts".into(), "is not a job ID"),
        ] {
            let message = typed.parse::<TaskId>().unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
