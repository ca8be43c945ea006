-- From format 2 to format 3. migration.rs then adds each job's words to `terms`, and each rollout's
-- settings to its `fold`.

UPDATE store SET format = 3;

-- The tasks that ended in each minute since 1970. `waited_ms` is the sum of how long `started` of
-- them waited for their first start.
CREATE TABLE activity (
    minute    INTEGER PRIMARY KEY,
    ended     INTEGER NOT NULL,
    failed    INTEGER NOT NULL,
    started   INTEGER NOT NULL,
    waited_ms INTEGER NOT NULL
);

-- The rest is the server's. A `hash` is the SHA-256 of a secret that only its holder has.

CREATE TABLE tokens (
    name       TEXT PRIMARY KEY,
    hash       TEXT NOT NULL,
    role       TEXT NOT NULL,
    created_at TEXT NOT NULL
);

-- `token` is the hash of the token that opened it.
CREATE TABLE sessions (hash TEXT PRIMARY KEY, token TEXT NOT NULL, expires_at TEXT NOT NULL);

-- Requests that must not take effect twice, each with what came of it.
CREATE TABLE requests (id TEXT PRIMARY KEY, outcome TEXT NOT NULL, expires_at TEXT NOT NULL);
CREATE INDEX requests_by_expiry ON requests (expires_at);

-- Each webhook's place in the feed, and when it was first configured.
CREATE TABLE webhooks (name TEXT PRIMARY KEY, cursor INTEGER NOT NULL, since TEXT NOT NULL);

-- A delivery waits while it has a `next_at`, and has its `body` for that long.
CREATE TABLE deliveries (
    webhook    TEXT NOT NULL,
    cursor     INTEGER NOT NULL,
    subject    TEXT NOT NULL,
    body       TEXT NOT NULL,
    created_at TEXT NOT NULL,
    attempts   INTEGER NOT NULL,
    delivered  INTEGER NOT NULL,
    answer     TEXT,
    next_at    TEXT,
    PRIMARY KEY (webhook, cursor)
);
CREATE INDEX waiting_deliveries ON deliveries (webhook, next_at, cursor) WHERE next_at IS NOT NULL;
