CREATE TABLE counterfoil.trail (
  "index"        bigint PRIMARY KEY,
  occurred_at    timestamptz NOT NULL,
  recorded_at    timestamptz NOT NULL,
  position       bigint,
  size           bigint NOT NULL, -- about how much memory the row takes, to bound a page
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
-- An index entry holds about 2,700 bytes, and an entity may be longer.
CREATE INDEX trail_by_entity ON counterfoil.trail (substr(entity, 1, 200), occurred_at, "index") WHERE entity IS NOT NULL;
CREATE INDEX trail_by_time ON counterfoil.trail (occurred_at, "index");

-- Events that came with the identity of a stored one and other content.
CREATE TABLE counterfoil.conflicts (
  source      text COLLATE "C" NOT NULL,
  id          text COLLATE "C" NOT NULL,
  fingerprint bytea NOT NULL,
  recorded_us bigint NOT NULL,
  event       text NOT NULL, -- JSON
  PRIMARY KEY (source, id, fingerprint)
);
