-- The source of the file that holds the document. It is the document's own, unless the file has many records.
ALTER TABLE documents ADD COLUMN file TEXT NOT NULL DEFAULT '';
-- JSON: each field's text, or list of texts.
ALTER TABLE documents ADD COLUMN metadata TEXT NOT NULL DEFAULT '{}';
-- JSON: the metadata and the choice of fields that the file was ingested with.
ALTER TABLE documents ADD COLUMN options TEXT NOT NULL DEFAULT '{}';
-- How the file was read, in words.
ALTER TABLE documents ADD COLUMN read_as TEXT NOT NULL DEFAULT '';

UPDATE documents SET file = source;
CREATE INDEX documents_by_file ON documents (collection, file)
