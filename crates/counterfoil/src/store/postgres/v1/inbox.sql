-- One row for each event that a consumer has applied.
CREATE TABLE counterfoil.claims (
  consumer    text COLLATE "C" NOT NULL,
  source      text COLLATE "C" NOT NULL,
  id          text COLLATE "C" NOT NULL,
  occurred_us bigint, -- a claim without one is kept for ever
  PRIMARY KEY (consumer, source, id)
);
CREATE INDEX claims_by_time ON counterfoil.claims (consumer, occurred_us) WHERE occurred_us IS NOT NULL;

-- Claims from before this time may be gone. Pruning commits it before it deletes any.
CREATE TABLE counterfoil.horizons (
  consumer  text COLLATE "C" PRIMARY KEY,
  before_us bigint
);

CREATE FUNCTION counterfoil.claim(consumer text, source text, id text, occurred_at timestamptz DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
  at_us bigint;
  problem CONSTANT text := CASE
    WHEN (consumer <> '' AND source <> '' AND id <> '') IS NOT TRUE THEN 'a claim needs a consumer, a source and an id'
    WHEN octet_length(consumer) > 128 THEN 'consumer must be at most 128 bytes long'
    WHEN octet_length(source) + octet_length(id) > 2000 THEN 'source and id must together be at most 2,000 bytes long'
    WHEN occurred_at < '0001-01-01T00:00:00Z' OR occurred_at >= '10000-01-01T00:00:00Z'
      THEN 'occurred_at must lie in the years 1 to 9999'
  END;
BEGIN
  IF problem IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = problem;
  END IF;
  at_us := extract(epoch FROM occurred_at) * 1000000;
  INSERT INTO counterfoil.claims VALUES (claim.consumer, claim.source, claim.id, at_us) ON CONFLICT DO NOTHING;
  IF NOT FOUND OR at_us IS NULL THEN
    RETURN FOUND;
  END IF;

  -- The horizon is read after the insert: if that succeeded because of a prune, the prune's horizon
  -- is committed by now. A transaction with one snapshot would still read the old one, but there
  -- a conflict with a row that it cannot see is a serialization failure.
  IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
    INSERT INTO counterfoil.horizons VALUES (claim.consumer) ON CONFLICT DO NOTHING;
  END IF;
  IF at_us < (SELECT h.before_us FROM counterfoil.horizons h WHERE h.consumer = claim.consumer) THEN
    RAISE invalid_parameter_value USING MESSAGE =
      'this event is older than the pruned claims, so it may have been applied; if it was not, claim it without occurred_at';
  END IF;
  RETURN true;
END $$;

-- The counts of each reader of a broker, and of the trail as a destination. The owner is the
-- one instance that reads.
CREATE TABLE counterfoil.consumers (
  name       text COLLATE "C" PRIMARY KEY,
  duplicates bigint NOT NULL DEFAULT 0,
  failures   bigint NOT NULL DEFAULT 0,
  owner      text,
  until_us   bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20);

-- Messages that a consumer has acknowledged and not applied. Of the rows of one chain that are
-- not discarded, all but the first are held.
CREATE TABLE counterfoil.inbox (
  number      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  consumer    text COLLATE "C" NOT NULL,
  input       text COLLATE "C" NOT NULL, -- which of the trail's inputs took it, or ''
  fingerprint bytea NOT NULL, -- of a consumer's event's identity, or of all of any other message
  chain       bytea NOT NULL, -- of its source and entity, or else the fingerprint
  state       text NOT NULL,
  attempts    bigint NOT NULL,
  copies      bigint NOT NULL DEFAULT 1,
  due_us      bigint, -- set while it is pending or a retryable failure
  received_us bigint NOT NULL,
  occurred_us bigint,
  size        bigint NOT NULL,
  reason      text NOT NULL,
  id          text COLLATE "C",
  entity      text COLLATE "C",
  event       text, -- JSON: an event's fields, without its data
  headers     text, -- JSON: the headers of a message that is not an event
  body        bytea,
  UNIQUE (fingerprint, consumer)
);
-- The planner's statistics keep sample values, which would outlive an erasure.
ALTER TABLE counterfoil.inbox
  ALTER entity SET STATISTICS 0, ALTER event SET STATISTICS 0, ALTER headers SET STATISTICS 0, ALTER body SET STATISTICS 0;
CREATE INDEX inbox_by_chain ON counterfoil.inbox (chain, consumer, number) WHERE state <> 'discarded';
CREATE INDEX inbox_heads ON counterfoil.inbox (chain, consumer) WHERE state <> 'held' AND state <> 'discarded';
CREATE INDEX inbox_by_state ON counterfoil.inbox (state, consumer);
CREATE INDEX inbox_due ON counterfoil.inbox (consumer, input, due_us) WHERE due_us IS NOT NULL;
