-- The tables of the same names on PostgreSQL describe these.
CREATE TABLE counterfoil_trail (
  "index"        INTEGER PRIMARY KEY,
  occurred_at    TEXT NOT NULL,
  recorded_at    TEXT NOT NULL,
  position       INTEGER,
  size           INTEGER NOT NULL,
  source         TEXT NOT NULL,
  id             TEXT NOT NULL,
  topic          TEXT NOT NULL,
  type           TEXT NOT NULL,
  entity         TEXT,
  actor          TEXT,
  tenant         TEXT,
  correlation_id TEXT,
  traceparent    TEXT,
  headers        TEXT,
  content_type   TEXT,
  data           TEXT,
  bytes          BLOB,
  salt           BLOB,
  digest         BLOB NOT NULL,
  leaf           BLOB NOT NULL,
  UNIQUE (id, source)
);
CREATE INDEX counterfoil_trail_by_entity ON counterfoil_trail (substr(entity, 1, 200), occurred_at, "index") WHERE entity IS NOT NULL;
CREATE INDEX counterfoil_trail_by_time ON counterfoil_trail (occurred_at, "index");

CREATE TABLE counterfoil_conflicts (
  source      TEXT NOT NULL,
  id          TEXT NOT NULL,
  fingerprint BLOB NOT NULL,
  recorded_us INTEGER NOT NULL,
  event       TEXT NOT NULL,
  PRIMARY KEY (source, id, fingerprint)
);
