//! Fetching a task's whole output from its host.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::FutureExt;
use hostq_link::{Inbox, Outgoing};
use hostq_shared::{
    HostName, JobId, JobOrTask, State,
    fold::TaskStatus,
    topology::{Exchange, Route, ephemeral_key, reply_key},
    wire::{self, Chunk, LogRequest, Message, OutputStream},
};
use tokio::{
    sync::OnceCell,
    task::unconstrained,
    time::{sleep, timeout},
};
use uuid::Uuid;

use crate::{Client, Error, JobStatus, Selection, Watch};

const ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// How long a request stays valid. It is long because the host's clock may differ from ours.
const REQUEST_LASTS: Duration = Duration::from_secs(600);
const FOLLOW_EVERY: Duration = Duration::from_millis(200);

/// A piece of a task's output.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogPiece {
    /// The next bytes, exactly as they were printed.
    Bytes(Vec<u8>),
    /// The host has dropped this many bytes here, to spare its disk.
    Gap(u64),
    /// The task is on another attempt, whose output follows from its start.
    Attempt(u32),
    /// The whole output cannot be had, for this reason. What the result holds came before.
    Incomplete(String),
}

/// What a host said when it was asked for part of an output.
pub(crate) enum HostAnswer {
    /// There are none if the output ends or has a gap there.
    Bytes(Vec<u8>),
    /// It will not give the output, for this reason.
    Refusal(String),
    /// It did not answer, for this reason, and may later.
    None(String),
}

type SharedWatch = OnceCell<tokio::sync::Mutex<Watch>>;

/// Where to send requests for one worker, and the queue on which it answers.
struct Answers {
    host: HostName,
    /// Whether its queue has no consumer, so that it can only be there as an ephemeral worker.
    has_no_consumer: bool,
    reply: Uuid,
    inbox: Inbox,
}

/// One output of one task, read a piece at a time.
pub struct Logs {
    client: Client,
    /// The job, or this task alone if its status had no other.
    followed: JobOrTask,
    local_scope: Option<JobId>,
    task: TaskStatus,
    stream: OutputStream,
    follows: bool,
    watch: Option<Arc<SharedWatch>>,
    answers: Option<Answers>,
    attempt: u32,
    offset: u64,
    /// Where to stop when not following, since a task may print faster than it is read.
    stop_at: Option<u64>,
    pieces: VecDeque<LogPiece>,
    is_over: bool,
}

impl Client {
    /// One output of the task numbered `task`, as far as it has been printed.
    pub fn logs(&self, job: &JobStatus, task: u32, stream: OutputStream) -> Result<Logs, Error> {
        if job.is_play() {
            return Err(crate::play::has_no_output(job.job));
        }
        let index = job.tasks.binary_search_by_key(&task, |row| row.task);
        let index = index.map_err(|_| Selection::all().task(task).matches_nothing(job.job))?;
        Ok(Logs {
            client: self.clone(),
            followed: JobOrTask { job: job.job, task: (job.tasks.len() == 1).then_some(task) },
            local_scope: job.local_scope,
            task: job.tasks[index].clone(),
            stream,
            follows: false,
            watch: None,
            answers: None,
            attempt: 0,
            offset: 0,
            stop_at: None,
            pieces: VecDeque::new(),
            is_over: false,
        })
    }
}

impl Logs {
    /// Goes on until the task is final, waiting for it to start and for its host if need be.
    #[must_use]
    pub fn follow(mut self) -> Self {
        self.follows = true;
        self
    }

    /// The next piece, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<LogPiece>, Error> {
        while self.pieces.is_empty() && !self.is_over {
            match self.advance().await {
                Err(Error::Broker(error)) if self.follows && error.is_transient() => {
                    self.answers = None;
                    self.client.back_off(&error).await;
                }
                step => step?,
            }
        }
        Ok(self.pieces.pop_front())
    }

    /// Asks the host for the output of the last attempt from `offset`, whatever the result holds.
    pub(crate) async fn read_on_host(&mut self, offset: u64) -> Result<HostAnswer, Error> {
        self.attempt = self.task.starts.last().map_or(0, |start| start.attempt);
        self.offset = offset;
        Ok(match self.ask_host().await? {
            Ok(chunk) if (chunk.attempt, chunk.offset) == (self.attempt, offset) => {
                HostAnswer::Bytes(chunk.data.0)
            }
            Ok(_) => HostAnswer::Bytes(Vec::new()),
            // The inbox is kept only after an answer.
            Err(why) if self.answers.is_some() => HostAnswer::Refusal(why),
            Err(why) => HostAnswer::None(why),
        })
    }

    fn held_by_result(&self) -> &str {
        if self.stream == OutputStream::Stdout { &self.task.stdout } else { &self.task.stderr }
    }

    async fn advance(&mut self) -> Result<(), Error> {
        let (task, text) = (&self.task, self.held_by_result());
        let is_final = task.state.is_final();
        let is_exact =
            is_final && task.state != State::Lost && !task.truncated && !text.contains('\u{fffd}');
        if is_exact || (task.attempts == 0 && is_final) {
            let attempt = task.starts.last().map_or(0, |start| start.attempt);
            let (data, size) = (wire::Bytes(text.into()), text.len() as u64);
            self.take(Chunk { attempt, data, size, over: true, ..Chunk::default() });
            return Ok(());
        }
        match self.ask_host().await? {
            Ok(chunk) => self.take(chunk),
            Err(_) if self.follows && !is_final => {}
            Err(why) => {
                if self.offset == 0 && !self.held_by_result().is_empty() {
                    self.pieces.push_back(LogPiece::Bytes(self.held_by_result().into()));
                }
                self.pieces.push_back(LogPiece::Incomplete(why));
                self.is_over = true;
            }
        }
        if self.pieces.is_empty() && !self.is_over {
            self.pause().await?;
        }
        Ok(())
    }

    fn take(&mut self, mut chunk: Chunk) {
        if chunk.attempt != self.attempt {
            self.pieces.extend((self.offset > 0).then_some(LogPiece::Attempt(chunk.attempt)));
            (self.attempt, self.offset, self.stop_at) = (chunk.attempt, 0, None);
        }
        self.pieces.extend(
            (chunk.offset > self.offset).then(|| LogPiece::Gap(chunk.offset - self.offset)),
        );
        let (end, seen) = (
            chunk.offset.saturating_add(chunk.data.0.len() as u64),
            self.offset.saturating_sub(chunk.offset),
        );
        let fresh = chunk.data.0.split_off((seen as usize).min(chunk.data.0.len()));
        let is_stuck = end <= self.offset;
        self.pieces.extend((!fresh.is_empty()).then_some(LogPiece::Bytes(fresh)));
        self.offset = self.offset.max(end);
        let stop_at =
            if self.follows { chunk.size } else { *self.stop_at.get_or_insert(chunk.size) };
        self.is_over = (self.offset >= stop_at || is_stuck)
            && (chunk.over || !self.follows || self.task.state.is_final());
    }

    /// Waits a little, and meanwhile keeps up with the task's state.
    async fn pause(&mut self) -> Result<(), Error> {
        let shared =
            self.watch.get_or_insert_with(|| self.client.inner.shared_watches.of(self.followed));
        if shared.get().is_some() {
            sleep(FOLLOW_EVERY).await;
        }
        let opening =
            async || self.client.watch_of(self.followed).await.map(tokio::sync::Mutex::new);
        let mut watch = shared.get_or_try_init(opening).await?.lock().await;
        while unconstrained(watch.next_changed()).now_or_never().transpose()?.flatten().is_some() {}
        let task = watch.fold.status(self.task.task);
        if let [.., earlier, last] = task.starts.as_slice()
            && earlier.attempt == last.attempt
            && task.starts.len() > self.task.starts.len()
        {
            // When another pool worker takes the task over, the attempt's number stays the same but
            // its output starts again.
            self.attempt = 0;
        }
        self.task = task;
        Ok(())
    }

    /// The next chunk, or why the host cannot give it.
    async fn ask_host(&mut self) -> Result<Result<Chunk, String>, Error> {
        let link = self.client.link();
        let Some(host) = self.task.host.clone() else {
            return Ok(Err("no worker has taken the task yet".into()));
        };
        let Some(key) = &self.client.inner.key else {
            return Ok(Err(
                "the rest is on the host, and asking for it needs a key (HOSTQ_KEY)".into()
            ));
        };
        let target = Route::to_host(&host, self.local_scope);
        let mut answers = match self.answers.take().filter(|answers| answers.host == host) {
            Some(answers) => answers,
            None => {
                let reply = Uuid::new_v4();
                let has_no_consumer =
                    !self.client.offline([target.clone()].into()).await?.is_empty();
                let inbox = link.listen(&reply_key(reply, Some(&host))).await?;
                Answers { host: host.clone(), has_no_consumer, reply, inbox }
            }
        };
        let request = LogRequest {
            namespace: link.namespace().clone(),
            target: target.clone(),
            job: self.followed.job,
            task: self.task.task,
            stream: self.stream,
            attempt: self.attempt,
            offset: self.offset,
            reply: answers.reply,
            expires: wire::later(wire::now(), REQUEST_LASTS),
        };
        let to = |exchange, routing_key| {
            Outgoing::new(exchange, routing_key, request)
                .signed(Some(key))
                .expiring_after(ANSWER_LIMIT)
        };
        if !answers.has_no_consumer {
            link.publish([to(Exchange::Tasks, target.to_string())]).await?;
        } else if !link.publish_if_heard(to(Exchange::Replies, ephemeral_key(&target))).await? {
            return Ok(Err(match link.inspect(&target.queue(link.namespace())).await? {
                Some(_) => format!("{host} is offline"),
                None => format!(
                    "{host} has no queue: it has left for good, or is an ephemeral worker that takes no requests"
                ),
            }));
        }
        // After a silence the inbox is dropped, so that a late answer is not taken for the next.
        let Ok(answer) = timeout(ANSWER_LIMIT, answers.inbox.next()).await else {
            return Ok(Err(format!("{host} did not answer within {ANSWER_LIMIT:?}")));
        };
        let chunk = match Message::decode_delivery(&answer?.body) {
            Ok(Message::Chunk(chunk)) => {
                chunk.error.clone().map_or(Ok(*chunk), |why| Err(format!("{host}: {why}")))
            }
            _ => Err(format!("{host} gave an answer that cannot be read")),
        };
        self.answers = Some(answers);
        Ok(chunk)
    }
}

impl std::fmt::Debug for Logs {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Logs(task {} of {})", self.task.task, self.followed.job)
    }
}
