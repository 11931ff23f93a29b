-- Sealing relies on CACHE 1: row numbers are drawn in the order of staging.
CREATE SEQUENCE counterfoil.event_seq CACHE 1;

-- Rows are inserted and, after retention, deleted. Nothing updates them.
CREATE TABLE counterfoil.events (
  seq            bigint PRIMARY KEY,
  staged_us      bigint NOT NULL,
  occurred_us    bigint NOT NULL,
  size           bigint NOT NULL,
  topic          text COLLATE "C" NOT NULL,
  id             text COLLATE "C" NOT NULL UNIQUE,
  type           text NOT NULL,
  entity         text,
  actor          text,
  tenant         text,
  correlation_id text,
  traceparent    text,
  headers        text,
  content_type   text,
  data           text,
  bytes          bytea
);

CREATE FUNCTION counterfoil.set_context(
  actor text DEFAULT NULL, tenant text DEFAULT NULL, correlation_id text DEFAULT NULL,
  traceparent text DEFAULT NULL, operation_id text DEFAULT NULL, attempt_id text DEFAULT NULL,
  decision_id text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  -- So that a capture trigger needs only one look to see that there is no context.
  done text := pg_catalog.set_config('counterfoil.context', 'set', true);
BEGIN
  -- An assignment costs far less than a statement.
  IF actor IS NOT NULL THEN done := pg_catalog.set_config('counterfoil.actor', actor, true); END IF;
  IF tenant IS NOT NULL THEN done := pg_catalog.set_config('counterfoil.tenant', tenant, true); END IF;
  IF correlation_id IS NOT NULL THEN done := pg_catalog.set_config('counterfoil.correlation_id', correlation_id, true); END IF;
  IF traceparent IS NOT NULL THEN done := pg_catalog.set_config('counterfoil.traceparent', traceparent, true); END IF;
  IF operation_id IS NOT NULL THEN done := pg_catalog.set_config('counterfoil.operation_id', operation_id, true); END IF;
  IF attempt_id IS NOT NULL THEN done := pg_catalog.set_config('counterfoil.attempt_id', attempt_id, true); END IF;
  IF decision_id IS NOT NULL THEN done := pg_catalog.set_config('counterfoil.decision_id', decision_id, true); END IF;
END $$;

-- A setting that has ended with its transaction reads as '', not as NULL.
CREATE FUNCTION counterfoil.context(name text) RETURNS text LANGUAGE sql STABLE
RETURN nullif(current_setting('counterfoil.' || name, true), '');

-- Real row numbers start above a million, so a low one shows that the sequence
-- is new, as it is after a move by logical replication. The first writer to
-- notice moves it past every number that was ever used.
CREATE FUNCTION counterfoil.restart_seq() RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  lock CONSTANT bigint := hashtextextended('counterfoil.seq', 0);
  drawn bigint;
BEGIN
  -- A transaction's lock would make other writers wait for this one's commit.
  PERFORM pg_advisory_lock(lock);
  drawn := nextval('counterfoil.event_seq');
  IF drawn <= 1000000 THEN
    drawn := setval('counterfoil.event_seq', 1 + greatest(1000000,
      (SELECT max(seq) FROM counterfoil.events),
      (SELECT high FROM counterfoil.seals ORDER BY number DESC LIMIT 1)));
  END IF;
  PERFORM pg_advisory_unlock(lock);
  RETURN drawn;
EXCEPTION WHEN query_canceled OR OTHERS THEN
  PERFORM pg_advisory_unlock(lock);
  RAISE;
END $$;

-- `anycompatible` lets data be json, jsonb, text or a driver's untyped parameter.
CREATE FUNCTION counterfoil.stage(
  type text DEFAULT NULL, entity text DEFAULT NULL, data anycompatible DEFAULT NULL::text,
  actor text DEFAULT NULL, tenant text DEFAULT NULL, correlation_id text DEFAULT NULL,
  traceparent text DEFAULT NULL, id text DEFAULT NULL, topic text DEFAULT NULL,
  occurred_at timestamptz DEFAULT NULL, headers jsonb DEFAULT NULL,
  bytes bytea DEFAULT NULL, content_type text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
  new counterfoil.events;
  same boolean;
  problem text;
  payload_bytes bigint;
  other_bytes bigint;
BEGIN
  new.staged_us := extract(epoch FROM clock_timestamp()) * 1000000;
  new.id := coalesce(id, (lpad(to_hex(new.staged_us / 1000), 12, '0') || '7'
                          || right(encode(uuid_send(gen_random_uuid()), 'hex'), 19))::uuid::text);
  new.topic := coalesce(topic, {default_topic});
  new.actor := coalesce(actor, counterfoil.context('actor'));
  new.tenant := coalesce(tenant, counterfoil.context('tenant'));
  new.correlation_id := coalesce(correlation_id, counterfoil.context('correlation_id'));
  new.traceparent := coalesce(traceparent, counterfoil.context('traceparent'));
  new.headers := nullif(nullif(headers, '{}'), 'null')::text;
  -- A cast could be a function of the caller's own, and would run with the owner's rights.
  new.data := CASE WHEN num_nulls(data) = 1 THEN NULL
                   WHEN pg_typeof(data) = 'boolean'::regtype THEN (concat(data) = 't')::text ELSE concat(data) END;
  payload_bytes := coalesce(octet_length(new.data), octet_length(bytes), 0);
  other_bytes := octet_length(concat(type, entity, new.id, new.topic, new.actor, new.tenant,
                                     new.correlation_id, new.traceparent, new.headers, content_type));

  problem := CASE
    WHEN type IS NULL OR btrim(type) = '' THEN 'an event needs a type, such as task.approved'
    WHEN octet_length(id) NOT BETWEEN 1 AND 200 THEN 'id must be 1 to 200 bytes long'
    WHEN topic COLLATE "C" !~ '^[A-Za-z0-9_.-]+$' OR octet_length(topic) > 128
      THEN 'topic must be 1 to 128 of the characters A-Z a-z 0-9 _ . -'
    WHEN new.data IS NOT NULL AND bytes IS NOT NULL THEN 'give data or bytes, not both'
    WHEN content_type IS NOT NULL AND new.data IS NULL AND bytes IS NULL
      THEN 'content_type needs data or bytes'
    WHEN payload_bytes > 8388608 THEN 'data is over the limit of 8 MiB; store it elsewhere and stage a reference'
    WHEN other_bytes > 8192 THEN 'the fields other than data are over the limit of 8 KiB; move long values into data'
    WHEN occurred_at < '0001-01-01T00:00:00Z' OR occurred_at >= '9999-01-01T00:00:00Z'
      THEN 'occurred_at must lie in the years 1 to 9998'
    WHEN new.headers IS NULL THEN NULL
    WHEN jsonb_typeof(headers) <> 'object' OR headers ? ''
      OR jsonb_path_exists(headers, 'strict $.* ? (@.type() != "string")', silent => true)
      THEN 'headers must be a JSON object of names and text values'
  END;
  IF problem IS NULL AND new.data IS NOT NULL AND pg_typeof(data) NOT IN ('json'::regtype, 'jsonb'::regtype) THEN
    BEGIN
      same := new.data::json IS NULL;
    EXCEPTION WHEN data_exception OR statement_too_complex THEN
      -- The parser's own message would copy the data into the server's log.
      problem := 'data is not valid JSON; for anything else use bytes and content_type';
    END;
  END IF;
  IF problem IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = problem;
  END IF;
  new.occurred_us := coalesce(extract(epoch FROM occurred_at) * 1000000, new.staged_us);

  LOOP
    -- Sealing relies on a transaction having its id before it draws a number.
    new.seq := CASE WHEN txid_current() > 0 THEN nextval('counterfoil.event_seq') END;
    IF new.seq <= 1000000 THEN new.seq := counterfoil.restart_seq(); END IF;

    -- A look-up before the insert would abort SERIALIZABLE writers.
    INSERT INTO counterfoil.events
    VALUES (new.seq, new.staged_us, new.occurred_us, payload_bytes + other_bytes, new.topic, new.id,
            stage.type, stage.entity, new.actor, new.tenant, new.correlation_id, new.traceparent,
            new.headers, stage.content_type, new.data, stage.bytes)
    ON CONFLICT DO NOTHING;
    EXIT WHEN FOUND;

    SELECT (e.topic, e.type, e.entity, e.headers, e.content_type, e.data, e.bytes,
            e.actor, e.tenant, e.correlation_id, e.traceparent, e.occurred_us)
           IS NOT DISTINCT FROM
           (new.topic, stage.type, stage.entity, new.headers, stage.content_type, new.data, stage.bytes,
            coalesce(stage.actor, e.actor), coalesce(stage.tenant, e.tenant),
            coalesce(stage.correlation_id, e.correlation_id), coalesce(stage.traceparent, e.traceparent),
            CASE WHEN stage.occurred_at IS NULL THEN e.occurred_us ELSE new.occurred_us END)
    INTO same FROM counterfoil.events e WHERE e.id = new.id;
    EXIT WHEN same;
    IF NOT same THEN
      RAISE unique_violation USING MESSAGE = 'this id is already staged with other content; give each event its own id';
    END IF;
    -- The earlier event was pruned between the two statements, or the sequence was set back.
  END LOOP;
  RETURN new.id;
END $$;
