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
  -- So that one look tells that there is no context.
  done text := pg_catalog.set_config('counterfoil.context', 'set', true);
BEGIN
  -- An assignment costs far less than a statement.
  IF actor IS NOT NULL THEN done := pg_catalog.set_config('counterfoil.actor', actor, true); END IF;
  IF coalesce(tenant, correlation_id, traceparent, operation_id, attempt_id, decision_id) IS NULL THEN RETURN; END IF;
  IF tenant IS NOT NULL THEN done := pg_catalog.set_config('counterfoil.tenant', tenant, true); END IF;
  IF correlation_id IS NOT NULL THEN done := pg_catalog.set_config('counterfoil.correlation_id', correlation_id, true); END IF;
  IF traceparent IS NOT NULL THEN done := pg_catalog.set_config('counterfoil.traceparent', traceparent, true); END IF;
  IF coalesce(operation_id, attempt_id, decision_id) IS NULL THEN RETURN; END IF;
  -- A capture trigger leaves these to `record_change`.
  done := pg_catalog.set_config('counterfoil.more_context', 'set', true);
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

-- `anycompatible` lets data be json, jsonb, text or a driver's untyped parameter. PL/pgSQL prepares
-- each expression that it reaches anew in every transaction, so the usual event reaches few.
CREATE FUNCTION counterfoil.stage(
  type text DEFAULT NULL, entity text DEFAULT NULL, data anycompatible DEFAULT NULL::text,
  actor text DEFAULT NULL, tenant text DEFAULT NULL, correlation_id text DEFAULT NULL,
  traceparent text DEFAULT NULL, id text DEFAULT NULL, topic text DEFAULT NULL,
  occurred_at timestamptz DEFAULT NULL, headers jsonb DEFAULT NULL,
  bytes bytea DEFAULT NULL, content_type text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  staged_us bigint := counterfoil.clock();
  occurred_us bigint;
  seq bigint;
  size bigint;
  headers_text text;
  -- A cast could be a function of the caller's own, and would run with the owner's rights.
  data_text text := CASE WHEN num_nulls(data) = 1 THEN NULL
                         WHEN pg_typeof(data) = 'boolean'::regtype THEN (concat(data) = 't')::text ELSE concat(data) END;
  given text[]; -- the fields that the context can fill, before it did
  checked json;
  same boolean;
BEGIN
  IF current_setting('counterfoil.context', true) <> '' THEN
    given := ARRAY[actor, tenant, correlation_id, traceparent];
    actor := coalesce(actor, counterfoil.context('actor'));
    tenant := coalesce(tenant, counterfoil.context('tenant'));
    correlation_id := coalesce(correlation_id, counterfoil.context('correlation_id'));
    traceparent := coalesce(traceparent, counterfoil.context('traceparent'));
  END IF;

  IF id IS NULL THEN
    -- A UUIDv7 with the microseconds after its version, so that indexes grow at their ends.
    id := encode(overlay(uuid_send(gen_random_uuid())
                         PLACING int8send(staged_us / 1000 * 65536 + 28672 + staged_us % 1000) FROM 1), 'hex')::uuid;
  ELSIF octet_length(id) NOT BETWEEN 1 AND 200 THEN
    RAISE invalid_parameter_value USING MESSAGE = 'id must be 1 to 200 bytes long';
  END IF;

  IF topic IS NULL THEN
    topic := {default_topic};
  ELSIF topic COLLATE "C" !~ '^[A-Za-z0-9_.-]+$' OR octet_length(topic) > 128 THEN
    RAISE invalid_parameter_value USING MESSAGE = 'topic must be 1 to 128 of the characters A-Z a-z 0-9 _ . -';
  END IF;

  IF occurred_at IS NOT NULL OR headers IS NOT NULL OR bytes IS NOT NULL OR content_type IS NOT NULL THEN
    headers_text := nullif(nullif(headers, '{}'), 'null');
    IF data_text IS NOT NULL AND bytes IS NOT NULL THEN
      RAISE invalid_parameter_value USING MESSAGE = 'give data or bytes, not both';
    ELSIF content_type IS NOT NULL AND data_text IS NULL AND bytes IS NULL THEN
      RAISE invalid_parameter_value USING MESSAGE = 'content_type needs data or bytes';
    ELSIF occurred_at < '0001-01-01T00:00:00Z' OR occurred_at >= '9999-01-01T00:00:00Z' THEN
      RAISE invalid_parameter_value USING MESSAGE = 'occurred_at must lie in the years 1 to 9998';
    ELSIF headers_text IS NOT NULL AND (jsonb_typeof(headers) <> 'object' OR headers ? ''
          OR jsonb_path_exists(headers, 'strict $.* ? (@.type() != "string")', silent => true)) THEN
      RAISE invalid_parameter_value USING MESSAGE = 'headers must be a JSON object of names and text values';
    END IF;
    occurred_us := extract(epoch FROM occurred_at) * 1000000;
  END IF;

  size := octet_length(concat(type, entity, id, topic, actor, tenant, correlation_id, traceparent, headers_text, content_type));
  IF type IS NULL OR btrim(type) = '' THEN
    RAISE invalid_parameter_value USING MESSAGE = 'an event needs a type, such as task.approved';
  ELSIF coalesce(octet_length(data_text), octet_length(bytes)) > 8388608 THEN
    RAISE invalid_parameter_value USING MESSAGE = 'data is over the limit of 8 MiB; store it elsewhere and stage a reference';
  ELSIF size > 8192 THEN
    RAISE invalid_parameter_value USING MESSAGE = 'the fields other than data are over the limit of 8 KiB; move long values into data';
  ELSIF data_text IS NOT NULL AND pg_typeof(data) <> ALL ('{json,jsonb}'::regtype[]) THEN
    BEGIN
      checked := data_text::json;
    EXCEPTION WHEN data_exception OR statement_too_complex THEN
      -- The parser's own message would copy the data into the server's log.
      RAISE invalid_parameter_value USING MESSAGE = 'data is not valid JSON; for anything else use bytes and content_type';
    END;
  END IF;

  -- Readers act on these: a discard's event explains a hole. A receipt can be checked against the trail.
  IF type COLLATE "C" LIKE 'counterfoil.%' THEN
    IF type <> 'counterfoil.receipt' AND NOT has_table_privilege(
      coalesce(nullif(current_setting('role'), 'none'), session_user), 'counterfoil.actions', 'INSERT') THEN
      RAISE invalid_parameter_value USING MESSAGE = 'a type that starts with "counterfoil." is Counterfoil''s own; choose another';
    END IF;
  END IF;

  LOOP
    -- Sealing relies on a transaction having its id before it draws a number.
    seq := CASE WHEN txid_current() IS NOT NULL THEN nextval('counterfoil.event_seq') END;
    IF seq <= 1000000 THEN seq := counterfoil.restart_seq(); END IF;

    -- A look-up before the insert would abort SERIALIZABLE writers.
    INSERT INTO counterfoil.events
    VALUES (seq, staged_us, coalesce(occurred_us, staged_us), size + coalesce(octet_length(data_text), octet_length(bytes), 0),
            topic, id, type, entity, actor, tenant, correlation_id, traceparent, headers_text, content_type, data_text, bytes)
    ON CONFLICT DO NOTHING;
    IF FOUND THEN RETURN id; END IF;

    given := coalesce(given, ARRAY[actor, tenant, correlation_id, traceparent]);
    SELECT (e.topic, e.type, e.entity, e.headers, e.content_type, e.data, e.bytes,
            e.actor, e.tenant, e.correlation_id, e.traceparent, e.occurred_us)
           IS NOT DISTINCT FROM
           (topic, type, entity, headers_text, content_type, data_text, bytes,
            coalesce(given[1], e.actor), coalesce(given[2], e.tenant), coalesce(given[3], e.correlation_id),
            coalesce(given[4], e.traceparent), coalesce(occurred_us, e.occurred_us))
    INTO same FROM counterfoil.events e WHERE e.id = id;
    IF same THEN
      RETURN id;
    ELSIF NOT same THEN
      RAISE unique_violation USING MESSAGE = 'this id is already staged with other content; give each event its own id';
    END IF;
    -- The earlier event was pruned between the two statements, or the sequence was set back.
  END LOOP;
END $$;
