-- The tables of the same names on PostgreSQL describe these.
CREATE TABLE counterfoil_trail (
  "index"        INTEGER PRIMARY KEY,
  occurred_at    TEXT NOT NULL,
  recorded_at    TEXT NOT NULL,
  position       INTEGER,
  size           INTEGER NOT NULL,
  erased_by      INTEGER,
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
-- Without statistics, SQLite takes the last of the indexes that fit, so the most selective comes last.
CREATE INDEX counterfoil_trail_by_source ON counterfoil_trail (source, occurred_at, "index");
CREATE INDEX counterfoil_trail_by_type ON counterfoil_trail (type, occurred_at, "index");
CREATE INDEX counterfoil_trail_by_tenant ON counterfoil_trail (tenant, occurred_at, "index") WHERE tenant IS NOT NULL;
CREATE INDEX counterfoil_trail_by_actor ON counterfoil_trail (actor, occurred_at, "index") WHERE actor IS NOT NULL;
CREATE INDEX counterfoil_trail_by_entity ON counterfoil_trail (entity, occurred_at, "index") WHERE entity IS NOT NULL;
CREATE INDEX counterfoil_trail_by_correlation_id ON counterfoil_trail (correlation_id, occurred_at, "index") WHERE correlation_id IS NOT NULL;
CREATE INDEX counterfoil_trail_by_time ON counterfoil_trail (occurred_at, "index") WHERE size >= 0;

CREATE TRIGGER counterfoil_trail_keeps_rows BEFORE DELETE ON counterfoil_trail
BEGIN SELECT RAISE(ABORT, 'the trail is append-only; `counterfoil trail erase` removes content'); END;

-- INSERT OR REPLACE deletes without firing the trigger above.
CREATE TRIGGER counterfoil_trail_is_not_replaced BEFORE INSERT ON counterfoil_trail
WHEN EXISTS (SELECT 1 FROM counterfoil_trail WHERE "index" = new."index")
  OR EXISTS (SELECT 1 FROM counterfoil_trail WHERE id = new.id AND source = new.source)
BEGIN SELECT RAISE(ABORT, 'the trail is append-only; `counterfoil trail erase` removes content'); END;

CREATE TRIGGER counterfoil_trail_keeps_fields BEFORE UPDATE ON counterfoil_trail
WHEN old.erased_by IS NOT NULL OR new.size IS NOT 0 OR old.source = 'counterfoil.trail'
  OR coalesce(new.entity, new.actor, new.tenant, new.correlation_id, new.traceparent,
              new.headers, new.content_type, new.data, new.bytes, new.salt) IS NOT NULL
  OR (new."index", new.occurred_at, new.recorded_at, new.position, new.source, new.id, new.topic, new.type, new.digest, new.leaf)
     IS NOT
     (old."index", old.occurred_at, old.recorded_at, old.position, old.source, old.id, old.topic, old.type, old.digest, old.leaf)
  OR NOT EXISTS (
    SELECT 1 FROM counterfoil_trail r, json_each(r.data, '$.records') run
    WHERE r."index" = new.erased_by AND r.source = 'counterfoil.trail' AND r.type = 'counterfoil.erased'
      AND old."index" BETWEEN json_extract(run.value, '$[0]') AND json_extract(run.value, '$[1]'))
BEGIN SELECT RAISE(ABORT, 'the trail is append-only; `counterfoil trail erase` removes content'); END;

CREATE TABLE counterfoil_tree_head (
  size  INTEGER PRIMARY KEY,
  peaks BLOB NOT NULL
);

CREATE TABLE counterfoil_tree_nodes (
  upto   INTEGER NOT NULL,
  height INTEGER NOT NULL,
  hash   BLOB NOT NULL,
  PRIMARY KEY (upto, height)
) WITHOUT ROWID;

CREATE TABLE counterfoil_bookmarks (
  name   TEXT NOT NULL PRIMARY KEY,
  number INTEGER NOT NULL,
  note   TEXT NOT NULL
);

CREATE TABLE counterfoil_tombstones (identity BLOB NOT NULL PRIMARY KEY);

CREATE TABLE counterfoil_conflicts (
  source      TEXT NOT NULL,
  id          TEXT NOT NULL,
  fingerprint BLOB NOT NULL,
  recorded_us INTEGER NOT NULL,
  accepted    BOOLEAN NOT NULL DEFAULT false,
  event       TEXT NOT NULL,
  PRIMARY KEY (source, id, fingerprint)
);
