-- The deletion log; see deletions.py.
CREATE TABLE deletions (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT,
    scope TEXT NOT NULL UNIQUE,
    -- Whether the deleted text may still be in a file.
    is_pending INTEGER NOT NULL DEFAULT 1
);
CREATE INDEX pending_deletions ON deletions (sequence) WHERE is_pending;

-- A case that was saved from a chat now names its turn, so that it is deleted with that turn.
CREATE TEMP TABLE chat_turns AS
    SELECT json_group_array(json_array(json_extract(record, '$.question'), position, turn)) AS turns
    FROM turns JOIN turn_records ON turn = id WHERE json_valid(record);
UPDATE eval_cases SET cases = link_cases(cases, (SELECT turns FROM chat_turns));
UPDATE eval_runs SET setup = link_run_cases(setup, (SELECT turns FROM chat_turns));
DROP TABLE chat_turns
