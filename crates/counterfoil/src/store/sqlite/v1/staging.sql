-- The rules are triggers and no column that users set is NOT NULL, because
-- INSERT OR IGNORE would drop a row that fails a constraint without a word.
-- AUTOINCREMENT keeps row numbers rising after the table is pruned to empty.
CREATE TABLE counterfoil_events (
  seq            INTEGER PRIMARY KEY AUTOINCREMENT,
  staged_us      INTEGER DEFAULT ({now}),
  size           INTEGER AS (
    length(CAST(printf('%s%s%s%s%s%s%s%s%s%s', type, entity, id, topic, actor, tenant,
                       correlation_id, traceparent, headers, content_type) AS BLOB))
    + coalesce(length(CAST(coalesce(data, bytes) AS BLOB)), 0)) STORED,
  topic          TEXT DEFAULT {default_topic},
  id             TEXT DEFAULT ({uuid}) UNIQUE,
  type           TEXT,
  entity         TEXT,
  actor          TEXT,
  tenant         TEXT,
  correlation_id TEXT,
  traceparent    TEXT,
  occurred_at    TEXT,
  -- SQLite's own dates stop at milliseconds, so the fraction is added apart.
  occurred_us    INTEGER AS (coalesce(
    strftime('%s', substr(occurred_at, 1, 19) || ltrim(substr(occurred_at, 20), '.0123456789')) * 1000000
    + CAST(substr(printf('%.9f', CAST('0' || substr(occurred_at, 20, 10) AS REAL)), 3, 6) AS INTEGER),
    staged_us)),
  headers        TEXT,
  content_type   TEXT,
  data           TEXT,
  bytes          BLOB
);

CREATE TRIGGER counterfoil_check BEFORE INSERT ON counterfoil_events BEGIN
  SELECT CASE
    WHEN NEW.type IS NULL OR trim(NEW.type) = '' THEN RAISE(ABORT, 'an event needs a type, such as task.approved')
    WHEN NEW.seq > 0 OR typeof(NEW.staged_us) <> 'integer' THEN RAISE(ABORT, 'seq and staged_us are set by Counterfoil; leave them out')
    WHEN 'blob' IN (typeof(NEW.id), typeof(NEW.topic), typeof(NEW.type), typeof(NEW.entity), typeof(NEW.actor),
                    typeof(NEW.tenant), typeof(NEW.correlation_id), typeof(NEW.traceparent),
                    typeof(NEW.headers), typeof(NEW.content_type), typeof(NEW.occurred_at))
      THEN RAISE(ABORT, 'only data and bytes may be blobs; pass the other fields as text')
    WHEN instr(NEW.type, char(0)) OR instr(NEW.id, char(0)) OR instr(NEW.topic, char(0)) OR instr(NEW.entity, char(0))
      OR instr(NEW.actor, char(0)) OR instr(NEW.tenant, char(0)) OR instr(NEW.correlation_id, char(0))
      OR instr(NEW.traceparent, char(0)) OR instr(NEW.content_type, char(0)) OR instr(NEW.headers, char(0))
      OR instr(replace(NEW.headers, '\\', ''), '\u0000')
      THEN RAISE(ABORT, 'text cannot hold a NUL character; put binary values in bytes')
    WHEN length(CAST(NEW.id AS BLOB)) NOT BETWEEN 1 AND 200 THEN RAISE(ABORT, 'id must be 1 to 200 bytes long')
    WHEN NEW.topic GLOB '*[^A-Za-z0-9_.-]*' OR length(NEW.topic) NOT BETWEEN 1 AND 128
      THEN RAISE(ABORT, 'topic must be 1 to 128 of the characters A-Z a-z 0-9 _ . -')
    WHEN NEW.data IS NOT NULL AND NEW.bytes IS NOT NULL THEN RAISE(ABORT, 'give data or bytes, not both')
    WHEN NEW.content_type IS NOT NULL AND NEW.data IS NULL AND NEW.bytes IS NULL
      THEN RAISE(ABORT, 'content_type needs data or bytes')
    WHEN length(CAST(coalesce(NEW.data, NEW.bytes) AS BLOB)) > 8388608
      THEN RAISE(ABORT, 'data is over the limit of 8 MiB; store it elsewhere and stage a reference')
    WHEN NEW.size - coalesce(length(CAST(coalesce(NEW.data, NEW.bytes) AS BLOB)), 0) > 8192
      THEN RAISE(ABORT, 'the fields other than data are over the limit of 8 KiB; move long values into data')
    WHEN NEW.occurred_at NOT GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9][T ][0-9][0-9]:[0-9][0-9]:[0-9][0-9]*'
      OR (NEW.occurred_at IS NOT NULL AND julianday(NEW.occurred_at) IS NULL)
      OR date(substr(NEW.occurred_at, 1, 10), '+0 days') <> substr(NEW.occurred_at, 1, 10)
      THEN RAISE(ABORT, 'occurred_at must be a time such as 2026-10-01T09:30:00Z, in the years 1 to 9998')
    WHEN NEW.occurred_us NOT BETWEEN -62135596800000000 AND 253370764799999999
      THEN RAISE(ABORT, 'occurred_at must lie in the years 1 to 9998')
    WHEN NEW.data IS NOT NULL AND NOT json_valid(CAST(NEW.data AS TEXT))
      THEN RAISE(ABORT, 'data is not valid JSON; for anything else use bytes and content_type')
    WHEN NEW.headers IS NULL THEN NULL
    WHEN CASE WHEN json_valid(NEW.headers) THEN json_type(NEW.headers) <> 'object'
      OR EXISTS (SELECT 1 FROM json_each(NEW.headers) WHERE type <> 'text' OR key = '') ELSE 1 END
      THEN RAISE(ABORT, 'headers must be a JSON object of names and text values')
  END;

  SELECT CASE
    WHEN (topic, type, entity, headers, content_type, CAST(data AS BLOB), CAST(bytes AS BLOB),
          actor, tenant, correlation_id, traceparent, occurred_us)
      IS (coalesce(NEW.topic, {default_topic}), NEW.type, NEW.entity, NEW.headers, NEW.content_type,
          CAST(NEW.data AS BLOB), CAST(NEW.bytes AS BLOB),
          coalesce(NEW.actor, actor), coalesce(NEW.tenant, tenant),
          coalesce(NEW.correlation_id, correlation_id), coalesce(NEW.traceparent, traceparent),
          CASE WHEN NEW.occurred_at IS NULL THEN occurred_us ELSE NEW.occurred_us END)
      THEN RAISE(IGNORE)
    ELSE RAISE(ABORT, 'this id is already staged with other content; give each event its own id')
  END FROM counterfoil_events WHERE id = NEW.id;
END;

-- A driver that binds NULL means the default.
CREATE TRIGGER counterfoil_fill AFTER INSERT ON counterfoil_events WHEN NEW.id IS NULL OR NEW.topic IS NULL BEGIN
  UPDATE counterfoil_events SET id = coalesce(id, {uuid}), topic = coalesce(topic, {default_topic}) WHERE seq = NEW.seq;
END;
