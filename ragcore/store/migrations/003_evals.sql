-- A collection has a row once its cases have been edited.
CREATE TABLE eval_cases (
    collection INTEGER PRIMARY KEY REFERENCES collections ON DELETE CASCADE,
    -- JSON lines.
    cases TEXT NOT NULL
);

CREATE TABLE eval_runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- NULL for a suite with documents of its own.
    collection INTEGER REFERENCES collections ON DELETE CASCADE,
    -- JSON: the cases, the settings and the corpus version.
    setup TEXT NOT NULL,
    status TEXT NOT NULL,
    reason TEXT NOT NULL DEFAULT ''
);

CREATE TABLE eval_results (
    run INTEGER NOT NULL REFERENCES eval_runs ON DELETE CASCADE,
    case_id TEXT NOT NULL,
    -- JSON: the scores and the cause.
    result TEXT NOT NULL,
    -- The whole turn as compressed JSON; NULL when the case ended in an error.
    turn BLOB,
    PRIMARY KEY (run, case_id)
)
