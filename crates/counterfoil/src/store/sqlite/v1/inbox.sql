-- The tables of the same names on PostgreSQL describe these.
CREATE TABLE counterfoil_consumers (
  name       TEXT PRIMARY KEY,
  duplicates INTEGER NOT NULL,
  failures   INTEGER NOT NULL
);

CREATE TABLE counterfoil_bad_messages (
  number      INTEGER PRIMARY KEY AUTOINCREMENT,
  consumer    TEXT NOT NULL,
  received_us INTEGER NOT NULL,
  reason      TEXT NOT NULL,
  headers     TEXT NOT NULL,
  body        BLOB NOT NULL
);
