-- From format 3 to format 4.

UPDATE store SET format = 4;

-- The jobs that the server holds or drives. `sealed` is encrypted with a key that follows from the
-- server's. `due` is when to look at one, in milliseconds; null if only its parents decide that.
CREATE TABLE driven (
    job    TEXT PRIMARY KEY,
    tasks  INTEGER NOT NULL,
    due    INTEGER,
    sealed TEXT NOT NULL
);
CREATE INDEX driven_by_due ON driven (due) WHERE due IS NOT NULL;

-- Each job's parents. `task` is -1 for a whole job.
CREATE TABLE waits (
    job       TEXT NOT NULL,
    parent    TEXT NOT NULL,
    task      INTEGER NOT NULL,
    condition TEXT NOT NULL,
    PRIMARY KEY (job, parent, task, condition)
) WITHOUT ROWID;
CREATE INDEX waits_by_parent ON waits (parent, task, job);

-- The latest job to have had each unique key, by the key's SHA-256.
CREATE TABLE unique_keys (hash TEXT PRIMARY KEY, job TEXT NOT NULL);
CREATE INDEX unique_keys_by_job ON unique_keys (job);

-- `shown` is what a list has of it. `next_due` is in milliseconds, and null while it is paused.
CREATE TABLE schedules (
    name     TEXT PRIMARY KEY,
    signer   TEXT NOT NULL,
    next_due INTEGER,
    shown    TEXT NOT NULL,
    sealed   TEXT NOT NULL
);
CREATE INDEX schedules_by_due ON schedules (next_due) WHERE next_due IS NOT NULL;

-- A run is `open` until a later one has seen that its job is finished.
CREATE TABLE runs (
    schedule TEXT NOT NULL,
    due      INTEGER NOT NULL,
    times    INTEGER NOT NULL,
    job      TEXT,
    reason   TEXT,
    open     INTEGER NOT NULL,
    PRIMARY KEY (schedule, due)
) WITHOUT ROWID;
CREATE INDEX open_runs ON runs (schedule, due) WHERE open = 1;
