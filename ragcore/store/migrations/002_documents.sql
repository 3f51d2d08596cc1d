-- Each collection also has an FTS5 table, keywords_<id>, so that its term statistics are its own.
CREATE TABLE collections (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    -- JSON; NULL until it is edited.
    profile TEXT,
    -- Whether the bundled documents have all gone in. Only the demo has any.
    seeded INTEGER NOT NULL DEFAULT 0,
    embedder TEXT,
    -- Tells this collection from any other, in any store, that has had its name or id.
    epoch TEXT NOT NULL DEFAULT (lower(hex(randomblob(8)))),
    -- Rises with every change, so that a vector index can tell that it is behind.
    generation INTEGER NOT NULL DEFAULT 0,
    size INTEGER NOT NULL DEFAULT 0,
    -- The exclusive or of a hash of each document's source and bytes.
    checksum INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE documents (
    id INTEGER PRIMARY KEY,
    collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
    source TEXT NOT NULL,
    digest TEXT NOT NULL,
    title TEXT NOT NULL,
    -- JSON: the top headings below the title.
    outline TEXT NOT NULL,
    chunks INTEGER NOT NULL,
    pages INTEGER,
    size_bytes INTEGER NOT NULL,
    updated REAL NOT NULL,
    UNIQUE (collection, source)
);

-- AUTOINCREMENT never reuses an id, so an id in an index or a stored turn cannot name other text.
CREATE TABLE chunks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    document INTEGER NOT NULL REFERENCES documents ON DELETE CASCADE,
    position INTEGER NOT NULL,
    text TEXT NOT NULL,
    headings TEXT NOT NULL,
    page INTEGER,
    spans TEXT NOT NULL,
    UNIQUE (document, position)
);

-- During a rebuild a chunk has two rows: the collection's embedder's and the new one's.
CREATE TABLE embeddings (
    chunk INTEGER NOT NULL REFERENCES chunks ON DELETE CASCADE,
    embedder TEXT NOT NULL,
    vector BLOB NOT NULL,
    PRIMARY KEY (chunk, embedder)
)
