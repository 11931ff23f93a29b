-- `watch` writes triggers for each table. They do the common case themselves, and call these for the rest.

CREATE TABLE counterfoil.watches (
  name     text COLLATE "C" PRIMARY KEY,
  plan     text NOT NULL, -- JSON: what its triggers were made from
  relation oid NOT NULL,  -- a restore changes it, and `slots` then means nothing
  slots    text[] NOT NULL -- the columns' names by their numbers, which a rename keeps
);

-- The receipts that the relay has yet to stage. Pruning keeps their batches' events.
CREATE TABLE counterfoil.due_receipts (
  batch   text COLLATE "C" NOT NULL,
  topic   text COLLATE "C" NOT NULL,
  damaged boolean NOT NULL DEFAULT false,
  PRIMARY KEY (batch, topic)
);

-- The key of the hash policy. HMAC pads it to 64 bytes.
CREATE TABLE counterfoil.hash_key (key bytea NOT NULL CHECK (length(key) <= 64));
CREATE UNIQUE INDEX one_hash_key ON counterfoil.hash_key ((true));
INSERT INTO counterfoil.hash_key VALUES (sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())
                                                || uuid_send(gen_random_uuid())));

-- Setting a search path costs a tenth of a trigger's time, so the triggers have none and qualify
-- each name. A RETURN body is bound when it is made, and inlined where it is used.
DO $$
DECLARE type text;
BEGIN
  FOREACH type IN ARRAY '{boolean,smallint,integer,bigint,numeric,uuid,date,timestamp,timestamptz}'::text[] LOOP
    EXECUTE format('CREATE FUNCTION counterfoil.differ(a %s, b %1$s) RETURNS boolean LANGUAGE sql IMMUTABLE
                    RETURN a IS DISTINCT FROM b', type);
  END LOOP;
END $$;
CREATE FUNCTION counterfoil.differ(a text, b text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN a IS DISTINCT FROM b COLLATE "C";

-- A mutation batch id. It needs nothing stored, and no caller can name another transaction's.
-- `part` sets an audited call apart from the rest of its transaction.
CREATE FUNCTION counterfoil.batch(part text) RETURNS text LANGUAGE sql STABLE
RETURN encode(timestamptz_send(now()) || int8send(hashtextextended(part, txid_current())), 'hex');

-- A table's columns by their numbers, with NULL for dropped ones. It reads the catalog's cache,
-- because a query would miss an ALTER TABLE that came after the transaction's snapshot.
CREATE FUNCTION counterfoil.slots(relation regclass) RETURNS text[] LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  names text[] := '{}';
  -- A trigger sees NULL in a virtual column, so it counts as dropped.
  virtuals smallint[] := ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = relation AND attgenerated = 'v');
  name text;
BEGIN
  FOR number IN 1 .. 1600 LOOP
    name := (pg_identify_object_as_address('pg_class'::regclass, relation, number)).object_names[3];
    EXIT WHEN name IS NULL;
    names[number] := CASE WHEN has_column_privilege(relation, number::smallint, 'SELECT') IS NOT NULL
                           AND number <> ALL (virtuals) THEN name END;
  END LOOP;
  RETURN names;
END $$;

-- Declared IMMUTABLE so that it runs once, when a trigger's statement is planned.
-- A plan that names a table is made again after each ALTER TABLE.
CREATE FUNCTION counterfoil.has_columns(relation regclass, names text[], instants text[]) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN array_remove(counterfoil.slots(relation), NULL) = names
    -- Any other change of type fails a trigger's statement or does no harm. This one would shift times.
    AND ARRAY(SELECT attname::text FROM pg_attribute
              WHERE attrelid = relation AND atttypid = 'timestamptz'::regtype AND attgenerated <> 'v' ORDER BY attnum) = instants;
END $$;

CREATE FUNCTION counterfoil.hmac(message bytea) RETURNS bytea LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT sha256(substr(bit_send(padded # ('x' || repeat('5c', 64))::bit(512)), 5)
                || sha256(substr(bit_send(padded # ('x' || repeat('36', 64))::bit(512)), 5) || message))
  FROM (SELECT ('x' || encode(key, 'hex'))::bit(512) AS padded FROM counterfoil.hash_key) k;
END;

-- The JSON that stands for a value under a policy: include, mask, hash or truncate=N.
-- The settings make it the same in every session.
CREATE FUNCTION counterfoil.stored(value anyelement, policy text, most_bytes integer DEFAULT 65536)
RETURNS json LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC'
SET datestyle = 'ISO' SET intervalstyle = 'iso_8601' SET extra_float_digits = 3 SET bytea_output = 'hex'
SET lc_monetary = 'C' AS $$
DECLARE
  kept integer := nullif(split_part(policy, '=', 2), '');
  bytes bytea;
  shown json;
BEGIN
  IF policy = 'mask' THEN RETURN '"***"'; END IF;
  IF num_nulls(value) = 1 THEN RETURN 'null'; END IF;
  IF pg_typeof(value) = 'bytea'::regtype THEN
    bytes := value;
  ELSE
    bytes := convert_to(concat(value), 'UTF8');
  END IF;
  IF policy = 'hash' THEN
    RETURN to_json('hmac-sha256:' || encode(counterfoil.hmac(bytes), 'hex'));
  ELSIF kept IS NOT NULL AND pg_typeof(value) = 'bytea'::regtype THEN
    RETURN counterfoil.stored(substr(bytes, 1, kept), 'include', most_bytes);
  ELSIF kept IS NOT NULL AND length(concat(value)) > kept THEN
    -- That encoding counts bytes, and half of a character would fail the write.
    WHILE getdatabaseencoding() = 'SQL_ASCII' AND get_byte(bytes, kept) BETWEEN 128 AND 191 LOOP
      kept := kept - 1;
    END LOOP;
    RETURN counterfoil.stored(left(concat(value), kept), 'include', most_bytes);
  ELSIF length(bytes) <= most_bytes THEN
    shown := to_json(value);
    IF octet_length(shown::text) <= most_bytes THEN RETURN shown; END IF;
  END IF;
  RETURN format('{"sha256":"%s","length":%s}', encode(sha256(bytes), 'hex'), length(bytes));
END $$;

-- What `stored` gives for a time, without the cost of changing settings.
CREATE FUNCTION counterfoil.instant(at timestamptz) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN at > '0001-01-01T00:00:00Z' AND at < 'infinity'
            THEN left(to_json(at AT TIME ZONE INTERVAL '0')::text, -1) || '+00:00"'
            WHEN at IS NULL THEN 'null' ELSE counterfoil.stored(at, 'include')::text END;

-- Whether `to_json` gives that by itself.
CREATE FUNCTION counterfoil.in_utc() RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('TimeZone') COLLATE "C" = ANY ('{UTC,Etc/UTC,GMT}');

CREATE FUNCTION counterfoil.entity(name text, key json[]) RETURNS text LANGUAGE plpgsql IMMUTABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  part json;
  shown text;
BEGIN
  FOREACH part IN ARRAY key LOOP
    shown := coalesce(part #>> '{}', 'null');
    name := name || '/' || CASE WHEN cardinality(key) = 1 THEN shown
                                ELSE replace(replace(shown, '%', '%25'), '/', '%2F') END;
  END LOOP;
  RETURN left(name, 500);
END $$;

-- Stages one change with the transaction's context. `body` is its data from "table" to "current".
-- Here and in the triggers, an assignment stands for PERFORM, which would start an executor.
CREATE FUNCTION counterfoil.record_change(
  type text, entity text, body text, topic text, receipts text, require_actor boolean
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  part text := coalesce(counterfoil.context('part'), '');
  batch text := counterfoil.batch(part);
  actor text := counterfoil.context('actor');
  tenant text := counterfoil.context('tenant');
  correlation_id text := counterfoil.context('correlation_id');
  traceparent text := counterfoil.context('traceparent');
  ids text := concat(',"operation_id":' || to_json(counterfoil.context('operation_id')),
                     ',"attempt_id":' || to_json(counterfoil.context('attempt_id')),
                     ',"decision_id":' || to_json(counterfoil.context('decision_id')));
  context_bytes integer := octet_length(concat(actor, tenant, correlation_id, traceparent, ids));
  seq bigint := nextval('counterfoil.event_seq');
  at_us bigint := counterfoil.clock();
  place tid;
BEGIN
  IF require_actor AND coalesce(actor, '') !~ '\S' THEN
    RAISE invalid_parameter_value USING MESSAGE =
      'this table takes no anonymous write; first call counterfoil.set_context(actor => ...) in the same transaction';
  ELSIF context_bytes > 4096 THEN
    RAISE invalid_parameter_value USING MESSAGE = 'the context is over the limit of 4 KiB; use shorter values';
  ELSIF seq <= 1000000 THEN
    seq := counterfoil.restart_seq();
  END IF;
  INSERT INTO counterfoil.events (seq, staged_us, occurred_us, size, topic, id, type, entity,
                                  actor, tenant, correlation_id, traceparent, data)
  VALUES (seq, at_us, at_us, octet_length(body) + context_bytes + 200, topic, concat(batch, ':', seq), type, entity,
          actor, tenant, correlation_id, traceparent, concat('{"batch":"', batch, '",', body, ids, '}'))
  RETURNING ctid INTO place;
  -- The setting spares a large statement an insert for each row, and is rolled back with that insert.
  IF receipts IS NOT NULL AND counterfoil.context('listed') IS DISTINCT FROM batch || receipts THEN
    INSERT INTO counterfoil.due_receipts VALUES (batch, receipts) ON CONFLICT DO NOTHING;
    body := set_config('counterfoil.listed', batch || receipts, true);
  END IF;
  IF part <> '' AND octet_length(current_setting('counterfoil.places', true)) < 10000 THEN
    body := set_config('counterfoil.places', concat(current_setting('counterfoil.places'), ' ', place), true);
  END IF;
END $$;

-- Captures a row of any shape and size: after an ALTER TABLE, or when its values are too large together.
CREATE FUNCTION counterfoil.capture_row(plan jsonb, type text, written regclass, old anyelement, new anyelement)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  root regclass := CASE WHEN (plan -> 'partitioned')::boolean THEN pg_partition_root(written) ELSE written END;
  slots text[] := counterfoil.slots(root);
  former text[] := (SELECT w.slots FROM counterfoil.watches w
                    WHERE w.name = capture_row.plan ->> 'name' AND w.relation = root);
  policies jsonb := plan -> 'policies';
  key text[] := ARRAY(SELECT jsonb_array_elements_text(plan -> 'key'));
  -- Without the numbers, any new name may be that of a guarded column that seems to have gone.
  suspect boolean := former IS NULL AND EXISTS (
    SELECT FROM jsonb_each_text(policies) p WHERE p.value <> 'include' AND array_position(slots, p.key) IS NULL);
  query text;
  most_bytes integer := 65536;
  change record;
BEGIN
  IF type = 'row.modified' AND record_image_eq(old, new) THEN RETURN; END IF;
  IF NOT key <@ slots THEN
    key := ARRAY(SELECT slots[number] FROM pg_index, unnest(indkey[:indnkeyatts - 1]) number
                 WHERE indrelid = root AND indisprimary);
  END IF;
  SELECT format($query$
    SELECT string_agg(name || (CASE WHEN $3 = 'row.deleted' THEN was ELSE is_now END), ',' ORDER BY place)
             FILTER (WHERE place IS NOT NULL) AS key,
           array_agg(CASE WHEN $3 = 'row.deleted' THEN was ELSE is_now END ORDER BY place)
             FILTER (WHERE place IS NOT NULL) AS key_values,
           string_agg(name || was, ',') FILTER (WHERE changed) AS original,
           string_agg(name || is_now, ',') FILTER (WHERE changed) AS current
    FROM (VALUES %s) v (name, place, changed, was, is_now)$query$,
    string_agg(format(
      '(%L, %L::integer, %s, CASE WHEN $3 <> ''row.added'' AND (%3$s OR %2$L IS NOT NULL) THEN counterfoil.stored(($1).%4$I, %5$L, $4) END,
                             CASE WHEN $3 <> ''row.deleted'' AND (%3$s OR %2$L IS NOT NULL) THEN counterfoil.stored(($2).%4$I, %5$L, $4) END)',
      to_json(name) || ':'::text, array_position(key, name),
      CASE WHEN type <> 'row.modified' OR key = '{}' THEN 'true'
           ELSE format('record_image_ne(ROW(($1).%I), ROW(($2).%1$I))', name) END,
      name, policy), ',' ORDER BY number))
  INTO query
  FROM unnest(slots) WITH ORDINALITY AS c (name, number),
    LATERAL (SELECT coalesce(
      nullif(policies ->> former[number], 'include'), policies ->> name,
      CASE WHEN suspect OR regexp_replace(lower(name), '[^a-z]', '', 'g') ~ (plan ->> 'secrets')
           THEN 'mask' ELSE 'include' END)) p (policy)
  WHERE name IS NOT NULL AND policy <> 'omit'
  HAVING count(*) > 0;

  LOOP
    EXECUTE coalesce(query, 'SELECT NULL AS key, NULL::json[] AS key_values, NULL AS original, NULL AS current')
    INTO change USING old, new, type, most_bytes;
    EXIT WHEN most_bytes <> 65536 OR octet_length(concat(change.original, change.current)) <= 524288;
    most_bytes := least(65535, 262144 / cardinality(array_remove(slots, NULL)));
  END LOOP;
  PERFORM counterfoil.record_change(
    type, counterfoil.entity(plan ->> 'name', coalesce(change.key_values, '{}')),
    format('"table":%s,"key":{%s},"original":{%s},"current":{%s}', plan -> 'name', change.key, change.original, change.current),
    plan ->> 'topic', plan ->> 'receipts', (plan -> 'require_actor')::boolean);
END $$;

-- A partitioned table's TRUNCATE fires its own trigger and then each partition's, and each is recorded:
-- only a setting could tell a partition that its table went first, and any caller can change a setting.
CREATE FUNCTION counterfoil.capture_truncate(plan jsonb, written regclass, is_partition boolean)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  -- A detached partition keeps its trigger.
  IF NOT is_partition OR pg_partition_root(written) <> written THEN
    PERFORM counterfoil.record_change(
      'table.truncated', plan ->> 'name',
      format('"table":%s,"key":{%s},"original":{},"current":{}', plan -> 'name',
             CASE WHEN is_partition THEN '"partition":' || to_json(written::text) END),
      plan ->> 'topic', plan ->> 'receipts', (plan -> 'require_actor')::boolean);
  END IF;
END $$;

-- Whether this transaction wrote a row that it can see: any other's is seen only once that has ended.
-- The sum gives the row's 32-bit id the epoch that puts it nearest to this transaction's.
CREATE FUNCTION counterfoil.is_own(writer xid) RETURNS boolean LANGUAGE sql
RETURN txid_status(txid_current() + (writer::text::bigint - txid_current())::bit(32)::integer) = 'in progress';

-- The changes of the audited call in progress, for a role that cannot read the events. A short batch is
-- read by where its rows lie: a look into the index would make SERIALIZABLE writers abort each other.
CREATE FUNCTION counterfoil.own_changes(after text, most bigint) RETURNS SETOF counterfoil.events
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  batch text := counterfoil.batch(current_setting('counterfoil.part'));
  places text := current_setting('counterfoil.places');
BEGIN
  IF octet_length(places) < 10000 THEN
    RETURN QUERY SELECT * FROM counterfoil.events e
      WHERE ctid = ANY (string_to_array(ltrim(places), ' ')::tid[])
        AND left(e.id, 32) = batch AND counterfoil.is_own(e.xmin) AND e.id || '' > after ORDER BY e.id || '' LIMIT most;
  ELSE
    RETURN QUERY SELECT * FROM counterfoil.events e
      WHERE e.id > greatest(after COLLATE "C", batch || ':') AND e.id < batch || ';' AND counterfoil.is_own(e.xmin)
      ORDER BY e.id LIMIT most;
  END IF;
END $$;

-- Stages a receipt with no context, and tells the relay that it need not.
CREATE FUNCTION counterfoil.stage_receipt(batch text, topic text, id text, data text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  names text[] := '{actor,tenant,correlation_id,traceparent}';
  context text[] := ARRAY(SELECT counterfoil.context(name) FROM unnest(names) name);
  place tid;
BEGIN
  PERFORM set_config('counterfoil.' || name, '', true) FROM unnest(names) name;
  PERFORM counterfoil.stage(type => 'counterfoil.receipt', topic => topic, id => id, data => data);
  PERFORM set_config('counterfoil.' || name, coalesce(value, ''), true) FROM unnest(names, context) c (name, value);
  -- A writer must not call off the receipt of another transaction. A batch's id starts with the time of its own.
  IF left(batch, 16) <> left(counterfoil.batch(''), 16) THEN RETURN; END IF;
  -- Unlike a search, this finds the row without a lock that could abort a SERIALIZABLE writer.
  INSERT INTO counterfoil.due_receipts VALUES (batch, topic)
  ON CONFLICT ON CONSTRAINT due_receipts_pkey DO UPDATE SET damaged = false RETURNING ctid INTO place;
  DELETE FROM counterfoil.due_receipts WHERE ctid = place;
END $$;
