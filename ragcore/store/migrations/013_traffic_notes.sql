-- JSON: what was skipped when a file was imported, in sentences.
ALTER TABLE traffic_logs ADD COLUMN notes TEXT NOT NULL DEFAULT '[]';

-- Lists now show runs, which are made from the records.
ALTER TABLE traffic_lines DROP COLUMN title;
ALTER TABLE traffic_lines DROP COLUMN requests;

-- A replay now takes seconds, so none is kept.
DROP TABLE traffic_replays
