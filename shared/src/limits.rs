//! Every size and time limit that both ends of the wire must agree on.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// Tasks in one job.
pub const TASKS: usize = 5_000_000;
/// Bytes in all the items of one job.
pub const ALL_ITEMS: usize = 256 * MIB;
/// Bytes in one item.
pub const ITEM: usize = 64 * KIB;
/// Bytes in one task's own arguments.
pub const TASK_ARGS: usize = MIB;
/// Bytes in one argument or variable. Linux refuses strings of 128 KiB in `execve`.
pub const ARGUMENT: usize = 127 * KIB;
/// Bytes in a name, tag or lock.
pub const LABEL: usize = KIB;
/// Bytes in a script, a standard input or a module's arguments.
pub const PAYLOAD: usize = 10 * MIB;
/// Bytes in a task's encoded work, all payloads together.
pub const WORK: usize = 30 * MIB;
/// Bytes in one message. RabbitMQ 4 refuses more than 16 MiB by default.
pub const MESSAGE: usize = 15 * MIB;
/// Bytes of a larger message that one numbered part carries.
pub const PART: usize = 256 * KIB;
/// Parts of one order.
pub const ORDER_PARTS: u32 = 512;
/// Tasks in one batch, so that a header can name any of them.
pub const BATCH_TASKS: usize = 1000;
/// Parts of one record.
pub const RECORD_PARTS: u32 = 8192;
/// Bytes in the JSON that a module or handler returns.
pub const RESULT: usize = MIB;
/// Files, folders and links in one copy.
pub const COPY_ITEMS: usize = 50_000;
/// Jobs and tasks that one job waits for.
pub const PARENTS: usize = 1000;
/// Further attempts after the first.
pub const RETRIES: u32 = 1000;
/// How long a task may wait to start, unless its job says otherwise.
pub const START_WITHIN: Duration = Duration::from_secs(24 * 3600);
/// How long an ephemeral worker's announcement counts, since nothing says when the worker has gone.
pub const EPHEMERAL_ANNOUNCEMENT: Duration = Duration::from_secs(24 * 3600);
