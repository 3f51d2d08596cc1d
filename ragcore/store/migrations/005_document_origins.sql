-- The version of the readers and chunker that stored the document.
ALTER TABLE documents ADD COLUMN reader INTEGER NOT NULL DEFAULT 1;
-- The file's absolute path; NULL if it was given as bytes.
ALTER TABLE documents ADD COLUMN origin TEXT;
-- Its year, date or version.
ALTER TABLE documents ADD COLUMN edition TEXT NOT NULL DEFAULT '';
-- JSON: what could not be read.
ALTER TABLE documents ADD COLUMN warnings TEXT NOT NULL DEFAULT '[]';

CREATE INDEX documents_by_origin ON documents (collection, origin)
