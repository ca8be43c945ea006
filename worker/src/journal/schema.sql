-- Format version 1. Times are milliseconds since the epoch.

CREATE TABLE worker (
    identity TEXT NOT NULL,
    name TEXT NOT NULL,
    namespace TEXT NOT NULL,
    drained INTEGER NOT NULL DEFAULT 0,
    -- Whether the history has been told of this journal.
    introduced INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    job TEXT NOT NULL,
    job_size INTEGER,
    signer TEXT,
    -- Both go when the order's last task ends.
    work TEXT,
    secrets TEXT,
    traceparent TEXT,
    deadline INTEGER NOT NULL,
    in_pool INTEGER NOT NULL,
    first_task INTEGER NOT NULL,
    last_task INTEGER NOT NULL,
    unfinished INTEGER NOT NULL
) STRICT;

CREATE TABLE tasks (
    id INTEGER PRIMARY KEY,
    job TEXT NOT NULL,
    task INTEGER NOT NULL,
    order_id INTEGER NOT NULL,
    item TEXT,
    -- 0 ready, 1 behind its lock, 2 delayed, 3 running, 4 ended.
    state INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    lock TEXT,
    -- When a task that waits must be looked at: its delay is over, or its deadline is.
    due INTEGER NOT NULL,
    cancelled INTEGER NOT NULL DEFAULT 0,
    -- For a pool task that the broker no longer holds: one more than its interruptions so far.
    owned INTEGER NOT NULL DEFAULT 0,
    progress TEXT,
    -- The last attempt's event.
    outcome TEXT,
    UNIQUE (job, task)
) STRICT;

CREATE INDEX tasks_ready ON tasks (priority DESC, id) WHERE state = 0;
CREATE INDEX tasks_locked ON tasks (lock, priority DESC, id) WHERE state = 1;
CREATE INDEX tasks_due ON tasks (due) WHERE state < 3;

-- For tasks that have yet to arrive. A signer limits it to that key's own tasks.
CREATE TABLE cancels (
    job TEXT NOT NULL,
    first_task INTEGER NOT NULL,
    last_task INTEGER NOT NULL,
    signer TEXT NOT NULL,
    keep_until INTEGER NOT NULL,
    PRIMARY KEY (job, first_task, last_task, signer)
) STRICT, WITHOUT ROWID;

CREATE TABLE nonces (nonce TEXT PRIMARY KEY, keep_until INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE parts (
    signer TEXT NOT NULL,
    digest TEXT NOT NULL,
    number INTEGER NOT NULL,
    keep_until INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (signer, digest, number)
) STRICT;

CREATE TABLE outbox (
    -- The bytes of this row and all before it.
    position INTEGER PRIMARY KEY,
    -- With a job, the body is events with commas between them. Without, it is a whole message.
    job TEXT,
    job_size INTEGER,
    body TEXT NOT NULL
) STRICT;
