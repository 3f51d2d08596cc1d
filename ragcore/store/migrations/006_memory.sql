-- The collection that answered the conversation's last turn.
ALTER TABLE conversations ADD COLUMN collection TEXT;
UPDATE conversations SET collection = (
    SELECT json_extract(record, '$.collection') FROM turns JOIN turn_records ON turn = turns.id
    WHERE conversation = conversations.id AND json_valid(record) ORDER BY position DESC LIMIT 1
);

-- A model's summary of the conversation's first `summarised` turns.
ALTER TABLE conversations ADD COLUMN summary TEXT NOT NULL DEFAULT '';
ALTER TABLE conversations ADD COLUMN summarised INTEGER NOT NULL DEFAULT 0;

-- A vector for each part of the question and the answer. A turn gets its row when recall first needs it.
CREATE TABLE turn_vectors (
    turn TEXT PRIMARY KEY REFERENCES turns ON DELETE CASCADE,
    vectors BLOB NOT NULL
);

-- Rebuilt, because several facts may now share a subject.
ALTER TABLE facts RENAME TO old_facts;
CREATE TABLE facts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user TEXT NOT NULL,
    -- What the fact is about, by which a correction finds it.
    subject TEXT NOT NULL,
    text TEXT NOT NULL,
    pinned INTEGER NOT NULL DEFAULT 0,
    -- The message that it came from and its conversation; NULL when it was entered directly.
    said TEXT,
    conversation TEXT,
    updated REAL NOT NULL,
    -- The current fact that superseded this one; NULL while it is current itself.
    replaced_by INTEGER REFERENCES facts ON DELETE CASCADE,
    -- NULL until ranking first needs it.
    vector BLOB
);
INSERT INTO facts (id, user, subject, text, pinned, said, conversation, updated)
    SELECT id, user, subject, text, pinned, said, conversation, updated FROM old_facts;
DROP TABLE old_facts;
CREATE INDEX facts_by_age ON facts (user, replaced_by, updated);
CREATE INDEX facts_by_subject ON facts (user, subject);
CREATE INDEX facts_by_text ON facts (user, text COLLATE NOCASE);
CREATE INDEX pinned_facts ON facts (user) WHERE pinned;
CREATE INDEX superseded_facts ON facts (replaced_by) WHERE replaced_by IS NOT NULL
