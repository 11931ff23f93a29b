CREATE TABLE counterfoil.trail (
  "index"        bigint PRIMARY KEY,
  occurred_at    timestamptz NOT NULL,
  recorded_at    timestamptz NOT NULL,
  position       bigint,
  size           bigint NOT NULL, -- about how much memory the row takes, to bound a page
  erased_by      bigint, -- the index of the record of its erasure
  source         text COLLATE "C" NOT NULL,
  id             text COLLATE "C" NOT NULL,
  topic          text COLLATE "C" NOT NULL,
  type           text COLLATE "C" NOT NULL,
  entity         text COLLATE "C",
  actor          text COLLATE "C",
  tenant         text COLLATE "C",
  correlation_id text COLLATE "C",
  traceparent    text,
  headers        json,
  content_type   text,
  data           json, -- unlike jsonb, json keeps its text byte for byte
  bytes          bytea,
  salt           bytea,
  digest         bytea NOT NULL,
  leaf           bytea NOT NULL,
  UNIQUE (id, source)
);
-- An index entry holds about 2,700 bytes, and these fields may be longer. A hash is the cheapest key
-- to insert; a prefix keeps the newest of many values on the same pages.
CREATE INDEX trail_by_source ON counterfoil.trail (hashtextextended(source, 0), occurred_at, "index");
CREATE INDEX trail_by_type ON counterfoil.trail (hashtextextended(type, 0), occurred_at, "index");
CREATE INDEX trail_by_tenant ON counterfoil.trail (hashtextextended(tenant, 0), occurred_at, "index") WHERE tenant IS NOT NULL;
CREATE INDEX trail_by_actor ON counterfoil.trail (hashtextextended(actor, 0), occurred_at, "index") WHERE actor IS NOT NULL;
CREATE INDEX trail_by_entity ON counterfoil.trail (CAST(entity AS varchar(200)), occurred_at, "index") WHERE entity IS NOT NULL;
CREATE INDEX trail_by_correlation_id ON counterfoil.trail (CAST(correlation_id AS varchar(200)), occurred_at, "index") WHERE correlation_id IS NOT NULL;
-- Every row is in it, but only a statement that repeats the condition can use it. Otherwise the
-- planner walks it in search of a common value, which may not occur in the first million rows.
CREATE INDEX trail_by_time ON counterfoil.trail (occurred_at, "index") WHERE size >= 0;

CREATE FUNCTION counterfoil.refuse_trail_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  RAISE insufficient_privilege USING MESSAGE = 'the trail is append-only; `counterfoil trail erase` removes content';
END $$;

CREATE TRIGGER trail_keeps_rows BEFORE DELETE OR TRUNCATE ON counterfoil.trail
EXECUTE FUNCTION counterfoil.refuse_trail_change();

-- The one update that is allowed is an erasure…
CREATE TRIGGER trail_keeps_fields BEFORE UPDATE ON counterfoil.trail FOR EACH ROW
WHEN (old.erased_by IS NOT NULL OR new.erased_by IS NULL OR new.size <> 0 OR old.source = 'counterfoil.trail'
  OR num_nonnulls(new.entity, new.actor, new.tenant, new.correlation_id, new.traceparent,
                  new.headers, new.content_type, new.data, new.bytes, new.salt) > 0
  OR (new."index", new.occurred_at, new.recorded_at, new.position, new.source, new.id, new.topic, new.type, new.digest, new.leaf)
     IS DISTINCT FROM
     (old."index", old.occurred_at, old.recorded_at, old.position, old.source, old.id, old.topic, old.type, old.digest, old.leaf))
EXECUTE FUNCTION counterfoil.refuse_trail_change();

-- …that is on record. This runs once for a statement, so that it reads the record once.
CREATE FUNCTION counterfoil.require_erasure_record() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF EXISTS (
    SELECT erased_by, "index" FROM erased
    EXCEPT
    SELECT r."index", generate_series((run ->> 0)::bigint, (run ->> 1)::bigint)
    FROM counterfoil.trail r, json_array_elements(r.data -> 'records') run
    WHERE r."index" = ANY (ARRAY(SELECT DISTINCT erased_by FROM erased))
      AND r.source || ' ' || r.type = 'counterfoil.trail counterfoil.erased'
  ) THEN
    RAISE insufficient_privilege USING MESSAGE = 'the trail is append-only; `counterfoil trail erase` removes content';
  END IF;
  RETURN NULL;
END $$;

CREATE TRIGGER trail_records_erasures AFTER UPDATE ON counterfoil.trail REFERENCING NEW TABLE AS erased
EXECUTE FUNCTION counterfoil.require_erasure_record();

-- The tree as the last append left it. An append inserts a row and deletes the one before:
-- updates of one row would slow down under an old snapshot.
CREATE TABLE counterfoil.tree_head (
  size  bigint PRIMARY KEY,
  peaks bytea NOT NULL -- the hashes of its complete subtrees, largest first
);

-- A cache for proofs: the hash of the 2^height records before the index `upto`.
CREATE TABLE counterfoil.tree_nodes (
  upto   bigint NOT NULL,
  height bigint NOT NULL,
  hash   bytea NOT NULL,
  PRIMARY KEY (upto, height)
);

-- The latest checkpoint, and how far the witnesses and the retention have come.
CREATE TABLE counterfoil.bookmarks (
  name   text COLLATE "C" PRIMARY KEY,
  number bigint NOT NULL,
  note   text NOT NULL
);

-- Hashes of the identities whose conflicts or bad messages were erased.
CREATE TABLE counterfoil.tombstones (identity bytea PRIMARY KEY);

-- Events that came with the identity of a stored one and other content.
CREATE TABLE counterfoil.conflicts (
  source      text COLLATE "C" NOT NULL,
  id          text COLLATE "C" NOT NULL,
  fingerprint bytea NOT NULL,
  recorded_us bigint NOT NULL,
  accepted    boolean NOT NULL DEFAULT false,
  event       text NOT NULL, -- JSON
  PRIMARY KEY (source, id, fingerprint)
);

-- The planner's statistics keep sample values, which would outlive an erasure.
ALTER TABLE counterfoil.trail
  ALTER entity SET STATISTICS 0, ALTER actor SET STATISTICS 0, ALTER tenant SET STATISTICS 0,
  ALTER correlation_id SET STATISTICS 0, ALTER traceparent SET STATISTICS 0, ALTER content_type SET STATISTICS 0,
  ALTER bytes SET STATISTICS 0, ALTER salt SET STATISTICS 0;
ALTER INDEX counterfoil.trail_by_tenant ALTER 1 SET STATISTICS 0;
ALTER INDEX counterfoil.trail_by_actor ALTER 1 SET STATISTICS 0;
ALTER INDEX counterfoil.trail_by_entity ALTER 1 SET STATISTICS 0;
ALTER INDEX counterfoil.trail_by_correlation_id ALTER 1 SET STATISTICS 0;
ALTER TABLE counterfoil.conflicts ALTER event SET STATISTICS 0, ALTER fingerprint SET STATISTICS 0;
