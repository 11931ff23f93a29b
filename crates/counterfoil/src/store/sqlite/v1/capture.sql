-- `watch` writes triggers for each table. They insert into the view counterfoil_changes.

CREATE TABLE counterfoil_watches (
  name  TEXT PRIMARY KEY,
  plan  TEXT NOT NULL, -- JSON: what its triggers were made from
  shape TEXT NOT NULL  -- the table's CREATE statement at that time
) WITHOUT ROWID;

-- The receipts that the relay has yet to stage. Pruning keeps their batches' events.
CREATE TABLE counterfoil_due_receipts (
  batch   TEXT NOT NULL,
  topic   TEXT NOT NULL,
  damaged BOOLEAN NOT NULL DEFAULT false,
  PRIMARY KEY (batch, topic)
) WITHOUT ROWID;

-- REPLACE fires no delete trigger, so the rows that a write may displace are noted before it.
CREATE TABLE counterfoil_displaced (writer TEXT, row INTEGER, entity TEXT, body TEXT);

-- Always empty. A cascade in it shows whether the connection enforces foreign keys.
CREATE TABLE counterfoil_probe (
  id     INTEGER PRIMARY KEY,
  parent INTEGER REFERENCES counterfoil_probe ON DELETE CASCADE
);

-- The context of the one transaction that writes; the last row counts. Nothing in SQLite ends with a
-- transaction, so each row breaks a foreign key, and a commit that would leave it to the next writer fails.
CREATE TABLE counterfoil_context (
  depth          INTEGER PRIMARY KEY,
  actor          TEXT,
  tenant         TEXT,
  correlation_id TEXT,
  traceparent    TEXT,
  operation_id   TEXT,
  attempt_id     TEXT,
  decision_id    TEXT,
  batch          TEXT, -- given only by an audited call, which deletes its own row
  delete_before_commit INTEGER NOT NULL DEFAULT 0 REFERENCES counterfoil_probe DEFERRABLE INITIALLY DEFERRED
);

CREATE TRIGGER counterfoil_enter AFTER INSERT ON counterfoil_context BEGIN
  INSERT INTO counterfoil_probe VALUES (1, NULL), (2, 1);
  DELETE FROM counterfoil_probe WHERE id = 1;
  SELECT CASE
    WHEN NEW.batch IS NULL AND EXISTS (SELECT 1 FROM counterfoil_probe)
      THEN RAISE(ABORT, 'a context needs PRAGMA foreign_keys = ON, which keeps it from outliving its transaction')
    WHEN length(CAST(printf('%s%s%s%s%s%s%s', NEW.actor, NEW.tenant, NEW.correlation_id, NEW.traceparent,
                            NEW.operation_id, NEW.attempt_id, NEW.decision_id) AS BLOB)) > 4096
      THEN RAISE(ABORT, 'the context is over the limit of 4 KiB; use shorter values')
  END;
  DELETE FROM counterfoil_probe WHERE id = 2;
  UPDATE counterfoil_context
  SET (actor, tenant, correlation_id, traceparent, operation_id, attempt_id, decision_id, batch) = (
    SELECT nullif(coalesce(NEW.actor, c.actor), ''), nullif(coalesce(NEW.tenant, c.tenant), ''),
           nullif(coalesce(NEW.correlation_id, c.correlation_id), ''), nullif(coalesce(NEW.traceparent, c.traceparent), ''),
           nullif(coalesce(NEW.operation_id, c.operation_id), ''), nullif(coalesce(NEW.attempt_id, c.attempt_id), ''),
           nullif(coalesce(NEW.decision_id, c.decision_id), ''), coalesce(NEW.batch, c.batch, replace({uuid}, '-', ''))
    FROM (SELECT 1) LEFT JOIN counterfoil_context c ON c.depth < NEW.depth ORDER BY c.depth DESC LIMIT 1)
  WHERE depth = NEW.depth;
END;

CREATE TRIGGER counterfoil_fill_context AFTER INSERT ON counterfoil_events
WHEN EXISTS (SELECT 1 FROM counterfoil_context)
  AND NEW.type NOT IN ('counterfoil.receipt', 'row.added', 'row.modified', 'row.deleted') BEGIN
  UPDATE counterfoil_events SET (actor, tenant, correlation_id, traceparent) = (
    SELECT coalesce(NEW.actor, c.actor), coalesce(NEW.tenant, c.tenant),
           coalesce(NEW.correlation_id, c.correlation_id), coalesce(NEW.traceparent, c.traceparent)
    FROM counterfoil_context c ORDER BY depth DESC LIMIT 1)
  WHERE seq = NEW.seq;
END;

-- A view with a trigger is SQLite's procedure. `body` is the data from "table" to "current".
CREATE VIEW counterfoil_changes (type, entity, body, topic, receipts, require_actor, batch) AS
SELECT '', '', '', '', '', 0, '' WHERE 0;

CREATE TRIGGER counterfoil_record_change INSTEAD OF INSERT ON counterfoil_changes BEGIN
  SELECT RAISE(ABORT, 'this table takes no anonymous write; first insert an actor into counterfoil_context in the same transaction')
  WHERE NEW.require_actor AND coalesce(
    (SELECT trim(actor, char(9, 10, 13, 32)) FROM counterfoil_context ORDER BY depth DESC LIMIT 1), '') = '';
  INSERT INTO counterfoil_events (topic, id, type, entity, actor, tenant, correlation_id, traceparent, data)
  SELECT NEW.topic, NEW.batch || ':' || coalesce((SELECT max(seq) FROM counterfoil_events) + 1, 1), NEW.type, NEW.entity,
         c.actor, c.tenant, c.correlation_id, c.traceparent,
         '{"batch":"' || NEW.batch || '",' || NEW.body
         || CASE WHEN c.operation_id IS NULL THEN '' ELSE ',"operation_id":' || json_quote(c.operation_id) END
         || CASE WHEN c.attempt_id IS NULL THEN '' ELSE ',"attempt_id":' || json_quote(c.attempt_id) END
         || CASE WHEN c.decision_id IS NULL THEN '' ELSE ',"decision_id":' || json_quote(c.decision_id) END || '}'
  FROM (SELECT 1) LEFT JOIN counterfoil_context c ON c.depth = (SELECT max(depth) FROM counterfoil_context);
  INSERT INTO counterfoil_due_receipts (batch, topic) SELECT NEW.batch, NEW.receipts
  WHERE NEW.receipts IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM counterfoil_due_receipts WHERE batch = NEW.batch AND topic = NEW.receipts);
END;
