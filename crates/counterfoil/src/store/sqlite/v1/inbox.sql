-- The tables of the same names on PostgreSQL describe these.

-- To claim is to insert, which changes a row the first time only. As with events, the
-- rules are a trigger, so that INSERT OR IGNORE cannot pass a refusal off as a duplicate.
CREATE TABLE counterfoil_claims (
  consumer    TEXT,
  source      TEXT,
  id          TEXT,
  occurred_at TEXT,
  occurred_us INTEGER AS (CAST(round((julianday(occurred_at) - 2440587.5) * 86400000) AS INTEGER) * 1000),
  UNIQUE (consumer, source, id)
);
CREATE INDEX counterfoil_claims_by_time ON counterfoil_claims (consumer, occurred_us) WHERE occurred_us IS NOT NULL;

CREATE TABLE counterfoil_horizons (
  consumer  TEXT PRIMARY KEY,
  before_us INTEGER
);

CREATE TRIGGER counterfoil_claim BEFORE INSERT ON counterfoil_claims BEGIN
  SELECT CASE
    WHEN NOT coalesce(NEW.consumer <> '' AND NEW.source <> '' AND NEW.id <> '', 0)
      THEN RAISE(ABORT, 'a claim needs a consumer, a source and an id')
    -- A blob never equals the same text, so it would be claimed a second time.
    WHEN 'blob' IN (typeof(NEW.consumer), typeof(NEW.source), typeof(NEW.id))
      THEN RAISE(ABORT, 'pass consumer, source and id as text, not as blobs')
    WHEN length(CAST(NEW.consumer AS BLOB)) > 128 THEN RAISE(ABORT, 'consumer must be at most 128 bytes long')
    WHEN length(CAST(NEW.source || NEW.id AS BLOB)) > 2000
      THEN RAISE(ABORT, 'source and id must together be at most 2,000 bytes long')
    WHEN NEW.occurred_at IS NOT NULL AND (NEW.occurred_at NOT GLOB '[0-9][0-9][0-9][0-9]-*' OR NEW.occurred_us IS NULL)
      THEN RAISE(ABORT, 'occurred_at must be a time such as 2026-10-01T09:30:00Z')
    WHEN EXISTS (SELECT 1 FROM counterfoil_claims WHERE consumer = NEW.consumer AND source = NEW.source AND id = NEW.id)
      THEN RAISE(IGNORE)
    WHEN NEW.occurred_us < (SELECT before_us FROM counterfoil_horizons WHERE consumer = NEW.consumer)
      THEN RAISE(ABORT, 'this event is older than the pruned claims, so it may have been applied; if it was not, claim it without occurred_at')
  END;
END;

CREATE TABLE counterfoil_consumers (
  name       TEXT PRIMARY KEY,
  duplicates INTEGER NOT NULL DEFAULT 0,
  failures   INTEGER NOT NULL DEFAULT 0,
  owner      TEXT,
  until_us   INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE counterfoil_inbox (
  number      INTEGER PRIMARY KEY AUTOINCREMENT,
  consumer    TEXT NOT NULL,
  input       TEXT NOT NULL,
  fingerprint BLOB NOT NULL,
  chain       BLOB NOT NULL,
  state       TEXT NOT NULL,
  attempts    INTEGER NOT NULL,
  copies      INTEGER NOT NULL DEFAULT 1,
  due_us      INTEGER,
  received_us INTEGER NOT NULL,
  occurred_us INTEGER,
  size        INTEGER NOT NULL,
  reason      TEXT NOT NULL,
  id          TEXT,
  entity      TEXT,
  event       TEXT,
  headers     TEXT,
  body        BLOB,
  UNIQUE (fingerprint, consumer)
);
CREATE INDEX counterfoil_inbox_by_chain ON counterfoil_inbox (chain, consumer, number) WHERE state <> 'discarded';
CREATE INDEX counterfoil_inbox_heads ON counterfoil_inbox (chain, consumer) WHERE state <> 'held' AND state <> 'discarded';
CREATE INDEX counterfoil_inbox_by_state ON counterfoil_inbox (state, consumer);
CREATE INDEX counterfoil_inbox_due ON counterfoil_inbox (consumer, input, due_us) WHERE due_us IS NOT NULL;
