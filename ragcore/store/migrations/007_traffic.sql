-- A proxy's recording or an imported file. Ids are never reused, so a stale page cannot delete another log.
CREATE TABLE traffic_logs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL CHECK (kind IN ('proxy', 'file', 'sample')),
    name TEXT NOT NULL,
    updated REAL NOT NULL,
    -- Sums over its lines.
    requests INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    -- Requests that a recording let go to stay within its limits.
    expired INTEGER NOT NULL DEFAULT 0
);

CREATE UNIQUE INDEX traffic_logs_once ON traffic_logs (kind, name) WHERE kind != 'file';

CREATE TABLE traffic_lines (
    log INTEGER NOT NULL REFERENCES traffic_logs ON DELETE CASCADE,
    number INTEGER NOT NULL,
    requests INTEGER NOT NULL,
    title TEXT NOT NULL,
    -- JSON, compressed with zlib.
    record BLOB NOT NULL,
    PRIMARY KEY (log, number)
);

-- The newest replay of each log.
CREATE TABLE traffic_replays (
    log INTEGER PRIMARY KEY REFERENCES traffic_logs ON DELETE CASCADE,
    -- JSON.
    replay TEXT NOT NULL
)
