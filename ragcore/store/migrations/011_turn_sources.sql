-- The documents whose text is in a turn's record. An empty source stands for a description of the whole collection.
CREATE TABLE turn_sources (
    turn TEXT NOT NULL REFERENCES turns ON DELETE CASCADE,
    collection TEXT NOT NULL,
    source TEXT NOT NULL,
    -- Whether the document was in the answer's request.
    sent INTEGER NOT NULL,
    PRIMARY KEY (turn, source)
) WITHOUT ROWID;
CREATE INDEX turns_by_source ON turn_sources (collection, source);
INSERT OR IGNORE INTO turn_sources
    SELECT turn, json_extract(record, '$.collection'), sent.value, 1
    FROM turn_records, json_each(record, '$.context_sources') AS sent
    WHERE json_extract(record, '$.candidates.passages[0].id') IS NOT 'overview:list';
INSERT OR IGNORE INTO turn_sources
    SELECT turn, json_extract(record, '$.collection'), json_extract(passage.value, '$.source'), 0
    FROM turn_records, json_each(record, '$.candidates.passages') AS passage;
INSERT OR IGNORE INTO turn_sources
    SELECT turn, json_extract(record, '$.collection'), '', 0 FROM turn_records
    WHERE json_extract(record, '$.calls[0].purpose') = 'router'
       OR json_extract(record, '$.candidates.passages[0].id') = 'overview:list';

-- JSON: the filter that the turn was asked under, or NULL for none.
ALTER TABLE turns ADD COLUMN filter TEXT;

-- JSON: the change to memory that the last turn asked the user to confirm.
ALTER TABLE conversations ADD COLUMN pending TEXT;

-- A fact's subject now comes from its text.
DROP INDEX facts_by_subject;
ALTER TABLE facts DROP COLUMN subject;
-- The message that a fact came from goes with its conversation.
UPDATE facts SET said = NULL
    WHERE NOT EXISTS (SELECT 1 FROM conversations WHERE user = facts.user AND name = facts.conversation)
