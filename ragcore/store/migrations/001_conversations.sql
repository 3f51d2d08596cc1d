-- A name is unique only within a user, so no one can reach another's conversation by guessing it.
CREATE TABLE conversations (
    id INTEGER PRIMARY KEY,
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    title TEXT NOT NULL,
    updated REAL NOT NULL,
    UNIQUE (user, name)
);

-- What later turns read. It is narrow, so a long conversation stays cheap.
CREATE TABLE turns (
    id TEXT PRIMARY KEY,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    position INTEGER NOT NULL,
    question TEXT NOT NULL,
    answer TEXT NOT NULL,
    exchanges TEXT NOT NULL,
    -- Tokens of this turn and all before it: their dialogue alone, and with their tool exchanges.
    running_dialogue INTEGER NOT NULL,
    running_tokens INTEGER NOT NULL,
    UNIQUE (conversation, position)
);
CREATE INDEX turns_by_distance ON turns (conversation, running_dialogue);

-- The whole turn as JSON: passages, scores, requests and receipts.
CREATE TABLE turn_records (
    turn TEXT PRIMARY KEY REFERENCES turns ON DELETE CASCADE,
    record TEXT NOT NULL
);

CREATE TABLE facts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL,
    -- What the fact is about. A later fact on the same subject replaces it.
    subject TEXT NOT NULL,
    text TEXT NOT NULL,
    pinned INTEGER NOT NULL DEFAULT 0,
    -- The message that it came from and its conversation; NULL when it was entered directly.
    said TEXT,
    conversation TEXT,
    updated REAL NOT NULL,
    UNIQUE (user, subject)
);

-- Our count of recent requests beside the provider's, from which the margin is learnt.
CREATE TABLE reported_counts (
    id INTEGER PRIMARY KEY,
    model TEXT NOT NULL,
    size TEXT NOT NULL,
    reported_tokens INTEGER NOT NULL
);
CREATE INDEX reported_counts_by_model ON reported_counts (model, id)
