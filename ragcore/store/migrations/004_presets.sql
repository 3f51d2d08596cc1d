CREATE TABLE presets (
    name TEXT PRIMARY KEY,
    -- JSON.
    budget TEXT NOT NULL
);

-- The newest sweep of each collection's own cases, and of each suite's folder or file.
CREATE TABLE sweeps (
    suite TEXT PRIMARY KEY,
    -- NULL for a suite with documents of its own.
    collection INTEGER REFERENCES collections ON DELETE CASCADE,
    -- JSON.
    sweep TEXT NOT NULL
)
