CREATE TABLE counterfoil.destinations (
  name           text COLLATE "C" PRIMARY KEY,
  route          text NOT NULL, -- JSON: the topics, types and tenants that it takes
  enabled        boolean NOT NULL,
  paused         boolean NOT NULL DEFAULT false,
  fence          bigint NOT NULL DEFAULT 0, -- a new owner or a command changes it; every write checks it
  unavailable_us bigint,
  last_error     text,
  last_error_us  bigint
);

CREATE TABLE counterfoil.leases (
  destination text COLLATE "C" PRIMARY KEY,
  owner       text,
  until_us    bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20);

-- Each event up to `position` is delivered, filtered out, or parked.
CREATE TABLE counterfoil.cursors (
  destination text COLLATE "C" NOT NULL,
  topic       text COLLATE "C" NOT NULL,
  position    bigint NOT NULL,
  skipped_to  bigint NOT NULL, -- where it started
  retries     bigint NOT NULL DEFAULT 0,
  confirmed   bigint NOT NULL DEFAULT 0, -- with `confirm`: the trail has what was plainly delivered up to here
  halted      text,
  PRIMARY KEY (destination, topic)
) WITH (fillfactor = 20);

-- The cursor passed the events from `position` to the next mark within a second of `at_us`.
CREATE TABLE counterfoil.marks (
  destination text COLLATE "C" NOT NULL,
  topic       text COLLATE "C" NOT NULL,
  position    bigint NOT NULL,
  at_us       bigint NOT NULL,
  route       text, -- the route of the time, if it filtered by type or tenant
  PRIMARY KEY (destination, topic, position)
);
CREATE INDEX marks_by_time ON counterfoil.marks (destination, topic, at_us);

-- The exceptions to the cursor. No two indexes start with the same column, so
-- that stale statistics cannot make the wrong one look cheap.
CREATE TABLE counterfoil.parked (
  topic       text COLLATE "C" NOT NULL,
  position    bigint NOT NULL,
  destination text COLLATE "C" NOT NULL,
  seq         bigint NOT NULL,
  size        bigint NOT NULL,
  chain       bigint, -- a hash of the entity, while this row holds back its later events
  resend      bigint NOT NULL,
  attempts    bigint NOT NULL,
  state       text COLLATE "C" NOT NULL,
  error       text,
  since_us    bigint NOT NULL,
  due_us      bigint,
  updated_us  bigint NOT NULL,
  confirmed   boolean NOT NULL DEFAULT false,
  PRIMARY KEY (topic, position, destination)
);
CREATE INDEX parked_due ON counterfoil.parked (destination, due_us) WHERE due_us IS NOT NULL;
CREATE INDEX parked_by_chain ON counterfoil.parked (chain, position) WHERE chain IS NOT NULL;
CREATE INDEX parked_unconfirmed ON counterfoil.parked (confirmed, destination, topic, position)
  WHERE state = 'delivered' AND confirmed = false;
CREATE INDEX parked_by_state ON counterfoil.parked (state, destination, topic, seq);

-- How many rows are parked in each state but `delivered`, so that status never counts them.
CREATE TABLE counterfoil.tallies (
  destination text COLLATE "C" NOT NULL,
  topic       text COLLATE "C" NOT NULL,
  state       text COLLATE "C" NOT NULL,
  count       bigint NOT NULL,
  PRIMARY KEY (destination, topic, state)
) WITH (fillfactor = 20);

CREATE FUNCTION counterfoil.tally() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO counterfoil.tallies AS t
  SELECT destination, topic, state, count(*) * TG_ARGV[0]::bigint FROM changed
  WHERE state <> 'delivered' GROUP BY 1, 2, 3
  ON CONFLICT (destination, topic, state) DO UPDATE SET count = t.count + excluded.count;
  RETURN NULL;
END $$;
CREATE TRIGGER tally_inserted AFTER INSERT ON counterfoil.parked
  REFERENCING NEW TABLE AS changed EXECUTE FUNCTION counterfoil.tally('1');
CREATE TRIGGER tally_entered AFTER UPDATE ON counterfoil.parked
  REFERENCING NEW TABLE AS changed EXECUTE FUNCTION counterfoil.tally('1');
CREATE TRIGGER tally_left AFTER UPDATE ON counterfoil.parked
  REFERENCING OLD TABLE AS changed EXECUTE FUNCTION counterfoil.tally('-1');
CREATE TRIGGER tally_deleted AFTER DELETE ON counterfoil.parked
  REFERENCING OLD TABLE AS changed EXECUTE FUNCTION counterfoil.tally('-1');

-- The error of each input, consumer, confirmation and signer that is failing. It renews `seen_us` while that lasts.
CREATE TABLE counterfoil.troubles (
  part    text COLLATE "C" NOT NULL,
  name    text COLLATE "C" NOT NULL,
  error   text NOT NULL,
  seen_us bigint NOT NULL,
  PRIMARY KEY (part, name)
);

-- What operators have done.
CREATE TABLE counterfoil.actions (
  number      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  at_us       bigint NOT NULL,
  operator    text NOT NULL,
  action      text NOT NULL,
  destination text NOT NULL,
  details     text NOT NULL -- JSON
);
