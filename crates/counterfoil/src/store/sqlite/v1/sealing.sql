CREATE TABLE counterfoil_topics (
  topic     TEXT PRIMARY KEY,
  pruned_to INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

-- A batch gives consecutive positions to some rows, in the order of their numbers.
CREATE TABLE counterfoil_batches (
  topic          TEXT NOT NULL,
  first_position INTEGER NOT NULL,
  last_position  INTEGER NOT NULL,
  low_seq        INTEGER NOT NULL,
  high_seq       INTEGER NOT NULL,
  size           INTEGER NOT NULL,
  seqs           TEXT, -- {1,2,5}, or NULL when it is every number from low_seq to high_seq
  PRIMARY KEY (topic, last_position)
);
CREATE INDEX counterfoil_batches_by_seq ON counterfoil_batches (high_seq);

CREATE TABLE counterfoil_seals (
  number    INTEGER PRIMARY KEY,
  token     INTEGER NOT NULL DEFAULT (random()), -- tells it from its namesake after a restore
  sealed_us INTEGER NOT NULL DEFAULT ({now}),
  high      INTEGER NOT NULL, -- each row up to this number is in a batch
  heads     TEXT NOT NULL     -- JSON: the last position of each topic that grew
);
INSERT INTO counterfoil_seals (number, high, heads) VALUES (0, 0, '{}');

-- With one writer at a time, rows commit in the order of their numbers.
CREATE VIEW counterfoil_gaps (low, high) AS SELECT 0, 0 WHERE 0;
