-- JSON: the metadata in the document's front matter or record, before any given metadata was applied.
ALTER TABLE documents ADD COLUMN own_metadata TEXT NOT NULL DEFAULT '{}';
-- JSON: the own value of each field that given metadata overrides. It is `null` if the document was stored with given
-- metadata before this was recorded, and stays so until its file is ingested again.
ALTER TABLE documents ADD COLUMN overridden_metadata TEXT NOT NULL DEFAULT '{}';
UPDATE documents SET own_metadata = metadata;
UPDATE documents
    SET overridden_metadata = 'null', own_metadata = (
        SELECT json_group_object(key, iif(type = 'array', json(value), value)) FROM json_each(documents.metadata)
        WHERE key NOT IN (SELECT key FROM json_each(documents.options, '$.metadata'))
    )
    WHERE json_extract(options, '$.metadata') NOTNULL;

-- JSON: the filter chosen for the conversation, or `null` if it was cleared. While NULL, the last turn's filter applies.
ALTER TABLE conversations ADD COLUMN chosen_filter TEXT;

-- A conversation now gets its row with its first open question. SQLite takes `question` from the row of min(rowid).
INSERT OR IGNORE INTO conversations (user, name, title, updated)
    SELECT user, conversation, substr(replace(question, char(10), ' '), 1, 80), CAST(strftime('%s') AS REAL)
    FROM (SELECT user, conversation, question, min(rowid) FROM open_questions GROUP BY user, conversation)
