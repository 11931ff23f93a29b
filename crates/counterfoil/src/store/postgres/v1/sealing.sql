CREATE TABLE counterfoil.topics (
  topic     text COLLATE "C" PRIMARY KEY,
  pruned_to bigint NOT NULL DEFAULT 0
);

-- A batch gives consecutive positions to some rows, in the order of their numbers.
CREATE TABLE counterfoil.batches (
  topic          text COLLATE "C" NOT NULL,
  first_position bigint NOT NULL,
  last_position  bigint NOT NULL,
  low_seq        bigint NOT NULL,
  high_seq       bigint NOT NULL,
  size           bigint NOT NULL,
  seqs           bigint[], -- NULL when it is every number from low_seq to high_seq
  PRIMARY KEY (topic, last_position)
);
CREATE INDEX batches_by_seq ON counterfoil.batches (high_seq);

-- The state after each seal. It is inserted and not updated, so that finding
-- the newest costs the same however old a snapshot someone holds.
CREATE TABLE counterfoil.seals (
  number     bigint PRIMARY KEY,
  token      bigint NOT NULL DEFAULT (random() * 9e15), -- tells it from its namesake after a restore
  sealed_us  bigint NOT NULL DEFAULT counterfoil.now(),
  high       bigint NOT NULL,   -- each row number up to here is in a batch, in a gap, or unused
  heads      text NOT NULL,     -- JSON: the last position of each topic that grew
  resume     bigint NOT NULL,   -- the gaps above this still need a look
  running    bigint[] NOT NULL, -- the transactions that might fill a gap
  since      bigint[] NOT NULL, -- for each of them, a number below all that it drew
  written_by bigint NOT NULL DEFAULT txid_current()
);
INSERT INTO counterfoil.seals (number, high, heads, resume, running, since) VALUES (0, 0, '{}', 0, '{}', '{}');

-- Row numbers that sealing has passed without seeing a committed row.
CREATE TABLE counterfoil.gaps (
  low  bigint NOT NULL,
  high bigint PRIMARY KEY
);

-- The newest seal, with `resume` lowered for each transaction that has ended since.
CREATE FUNCTION counterfoil.last_seal() RETURNS counterfoil.seals LANGUAGE plpgsql STABLE AS $$
DECLARE
  newest record;
  last counterfoil.seals;
BEGIN
  -- A row copied from another cluster has an xmin other than the id that wrote it.
  SELECT s AS seal, s.xmin::text::bigint <> s.written_by % 4294967296 AS moved
  INTO STRICT newest FROM counterfoil.seals s ORDER BY number DESC LIMIT 1;
  last := newest.seal;
  IF newest.moved THEN
    last.resume := 0;
    last.running := '{}';
    last.since := '{}';
  END IF;
  FOR i IN 1 .. cardinality(last.running) LOOP
    IF txid_visible_in_snapshot(last.running[i], txid_current_snapshot()) THEN
      last.resume := least(last.resume, last.since[i]);
    END IF;
  END LOOP;
  RETURN last;
END $$;

-- The lowest-numbered unsealed rows up to `top`, a bounded amount of work at a
-- time. STABLE, so that the rows and the running transactions come from one snapshot.
CREATE FUNCTION counterfoil.find_unsealed(
  top bigint, OUT last counterfoil.seals, OUT snapshot txid_snapshot, OUT reached bigint,
  OUT filled bigint[], OUT seqs bigint[], OUT topics text[], OUT sizes bigint[]
) LANGUAGE plpgsql STABLE AS $$
DECLARE
  budget bigint := 20000;
  lows bigint[];
  highs bigint[];
  rows record;
BEGIN
  last := counterfoil.last_seal();
  snapshot := txid_current_snapshot();
  IF last.resume < last.high THEN
    -- A look into a gap costs at least 20, so the budget ends before a cut list does.
    SELECT array_agg(low ORDER BY high), array_agg(high ORDER BY high) INTO lows, highs
    FROM (SELECT low, high FROM counterfoil.gaps WHERE high > last.resume ORDER BY high LIMIT 1000) g;
  END IF;
  lows := lows || last.high + 1;
  highs := highs || greatest(top, last.high);
  FOR i IN 1 .. cardinality(lows) LOOP
    SELECT array_agg(seq) AS seqs, array_agg(topic) AS topics, array_agg(size) AS sizes INTO rows
    FROM (SELECT seq, topic, size FROM counterfoil.events
          WHERE seq BETWEEN lows[i] AND highs[i] ORDER BY seq LIMIT budget) e;
    reached := coalesce(rows.seqs[budget], highs[i]);
    IF rows.seqs IS NOT NULL THEN
      seqs := seqs || rows.seqs;
      topics := topics || rows.topics;
      sizes := sizes || rows.sizes;
      IF highs[i] <= last.high THEN filled := filled || highs[i]; END IF;
    END IF;
    budget := budget - greatest(cardinality(rows.seqs), 20);
    EXIT WHEN budget <= 0;
  END LOOP;
END $$;

-- Gives a topic's next positions to some rows, and returns the last. A batch holds one row, or up
-- to 1,000 and 1 MiB. Slicing the arrays costs half as much as numbering each row.
CREATE FUNCTION counterfoil.add_batches(name text, seqs bigint[], sizes bigint[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  head bigint := (SELECT coalesce((SELECT max(last_position) FROM counterfoil.batches
                                   WHERE topic = t.topic AND last_position > t.pruned_to), pruned_to)
                  FROM counterfoil.topics t WHERE topic = name);
  done integer := 0;
  count integer := 1000;
  bytes bigint;
BEGIN
  IF head IS NULL THEN
    INSERT INTO counterfoil.topics (topic) VALUES (name);
    head := 0;
  END IF;
  WHILE done < cardinality(seqs) LOOP
    count := least(count, 1000, cardinality(seqs) - done);
    bytes := sizes[done + 1];
    IF count > 1 THEN
      bytes := (SELECT sum(size::integer) FROM (SELECT unnest(sizes[done + 1 : done + count])) s (size));
    END IF;
    IF bytes <= 1048576 OR count = 1 THEN
      INSERT INTO counterfoil.batches
      VALUES (name, head + done + 1, head + done + count, seqs[done + 1], seqs[done + count], bytes,
              CASE WHEN seqs[done + count] - seqs[done + 1] >= count THEN seqs[done + 1 : done + count] END);
      done := done + count;
      count := count * 2;
    ELSE
      count := count / 2;
    END IF;
  END LOOP;
  RETURN head + done;
END $$;

-- Gives positions to the rows up to `top`, and in gaps, that have committed since the last seal.
-- Returns whether there may be more. Runs at READ COMMITTED in a transaction of its own.
CREATE FUNCTION counterfoil.seal(top bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  last counterfoil.seals;
  own bigint;
  find record;
  new_high bigint;
  new_heads text := '';
  part record;
  open int8multirange;
  new_running bigint[] := '{}';
  new_since bigint[] := '{}';
BEGIN
  IF txid_current_if_assigned() IS NOT NULL OR current_setting('transaction_isolation') <> 'read committed' THEN
    RAISE 'seal needs a fresh READ COMMITTED transaction';
  END IF;
  IF NOT pg_try_advisory_xact_lock(hashtextextended('counterfoil.seal', 0)) THEN RETURN true; END IF;
  -- Nothing may be sent that a crash could take back. A SET clause would end before the commit.
  IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;

  -- Whoever drew a number up to `top` has a lower transaction id than this one.
  own := txid_current();
  find := counterfoil.find_unsealed(top);
  last := find.last;
  new_high := greatest(last.high, find.reached);

  -- Sorting the rows into topics costs as much as finding them.
  IF find.topics[1] = ALL (find.topics) THEN
    new_heads := concat(',', to_json(find.topics[1]), ':', counterfoil.add_batches(find.topics[1], find.seqs, find.sizes));
  ELSE
    FOR part IN SELECT topic, array_agg(seq ORDER BY seq) AS seqs, array_agg(size ORDER BY seq) AS sizes
                FROM (SELECT unnest(find.seqs), unnest(find.topics) COLLATE "C", unnest(find.sizes)) e (seq, topic, size)
                GROUP BY topic LOOP
      new_heads := concat(new_heads, ',', to_json(part.topic), ':', counterfoil.add_batches(part.topic, part.seqs, part.sizes));
    END LOOP;
  END IF;

  IF find.filled IS NOT NULL OR coalesce(cardinality(find.seqs), 0) <> new_high - last.high THEN
    WITH gone AS (DELETE FROM counterfoil.gaps WHERE high = ANY (find.filled) RETURNING low, high)
    SELECT coalesce(range_agg(int8range(low, high, '[]')), '{}') INTO open FROM gone;
    open := open + int8multirange(int8range(last.high + 1, new_high + 1))
          - (SELECT coalesce(range_agg(int8range(seq, seq + 1)), '{}') FROM unnest(find.seqs) seq);
    INSERT INTO counterfoil.gaps SELECT lower(gap), upper(gap) - 1 FROM unnest(open) gap;
  END IF;

  IF txid_snapshot_xmin(find.snapshot) < own THEN
    -- A snapshot lists no transaction above the newest that has ended.
    SELECT coalesce(array_agg(id), '{}'),
           coalesce(array_agg(coalesce(last.since[array_position(last.running, id)], last.high)), '{}')
    INTO new_running, new_since
    FROM (SELECT txid_snapshot_xip(find.snapshot)
          UNION ALL SELECT generate_series(txid_snapshot_xmax(find.snapshot), own - 1)) running (id);
  END IF;
  INSERT INTO counterfoil.seals (number, high, heads, resume, running, since)
  VALUES (last.number + 1, new_high, '{' || substr(new_heads, 2) || '}', find.reached, new_running, new_since);
  RETURN find.reached < greatest(top, last.high);
END $$;

-- The relay's poll: seals, then lists the seals from the one that the relay knows, and the newest batch.
-- It is NULL if there is no news. Most polls are, so those run two queries and build no rows.
CREATE FUNCTION counterfoil.poll(known bigint DEFAULT 0, known_token bigint DEFAULT 0, most bigint DEFAULT 1)
RETURNS text LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  last counterfoil.seals := counterfoil.last_seal();
  top bigint := (SELECT seq FROM counterfoil.events WHERE seq > last.high ORDER BY seq DESC LIMIT 1);
  has_work boolean := top IS NOT NULL;
  more boolean := false;
BEGIN
  IF NOT has_work AND last.resume < last.high THEN
    has_work := EXISTS (SELECT FROM counterfoil.gaps WHERE high > last.resume);
  END IF;
  IF has_work THEN
    more := counterfoil.seal(top);
  ELSIF last.number = known AND last.token = known_token THEN
    RETURN NULL;
  END IF;
  RETURN json_build_object(
    'more', more,
    'seals', ARRAY(SELECT s FROM (SELECT number, token, heads FROM counterfoil.seals
                                  WHERE number >= known ORDER BY number LIMIT most) s),
    'newest', (SELECT b FROM counterfoil.batches b WHERE high_seq = top AND seqs IS NULL LIMIT 1))::text;
END $$;

-- The sweep's writes. Transaction ids only hint at where to look, so any of the
-- `suspects` that is in no batch gets its gap back, whatever they said.
CREATE FUNCTION counterfoil.sweep(suspects bigint[]) RETURNS bigint LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
  last counterfoil.seals;
  strays bigint[];
  used bigint;
  lowest bigint;
BEGIN
  PERFORM pg_advisory_xact_lock(hashtextextended('counterfoil.seal', 0));
  last := counterfoil.last_seal();

  -- Someone has set the sequence back by hand.
  used := greatest(last.high, (SELECT max(seq) FROM counterfoil.events WHERE seq > last.high));
  IF (SELECT last_value FROM counterfoil.event_seq) BETWEEN 1000001 AND used - 1 THEN
    PERFORM setval('counterfoil.event_seq', used);
  END IF;

  DELETE FROM counterfoil.gaps WHERE high = ANY (ARRAY(
    SELECT high FROM counterfoil.gaps
    WHERE high <= least(last.resume, (SELECT min(s) FROM unnest(last.since) s)) ORDER BY high LIMIT 50000));

  strays := ARRAY(
    SELECT seq FROM counterfoil.events e
    WHERE seq = ANY (suspects) AND seq <= last.high
      AND coalesce((SELECT low > seq FROM counterfoil.gaps WHERE high >= seq ORDER BY high LIMIT 1), true)
      AND (SELECT 1 FROM counterfoil.batches b
           WHERE b.high_seq >= e.seq AND b.low_seq <= e.seq AND (b.seqs IS NULL OR e.seq = ANY (b.seqs))
           LIMIT 1) IS NULL);
  INSERT INTO counterfoil.gaps SELECT seq, seq FROM unnest(strays) seq;

  lowest := (SELECT min(g.low) FROM unnest(suspects) seq,
               LATERAL (SELECT low FROM counterfoil.gaps WHERE high >= seq ORDER BY high LIMIT 1) g
             WHERE g.low <= seq);
  IF lowest <= last.resume THEN
    INSERT INTO counterfoil.seals (number, high, heads, resume, running, since)
    VALUES (last.number + 1, last.high, '{}', lowest - 1, last.running, last.since);
  END IF;
  RETURN cardinality(strays);
END $$;
