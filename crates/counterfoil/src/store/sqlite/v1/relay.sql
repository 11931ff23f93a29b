-- The tables of the same names on PostgreSQL describe these.
CREATE TABLE counterfoil_destinations (
  name           TEXT PRIMARY KEY,
  route          TEXT NOT NULL,
  enabled        BOOLEAN NOT NULL,
  paused         BOOLEAN NOT NULL DEFAULT false,
  fence          INTEGER NOT NULL DEFAULT 0,
  unavailable_us INTEGER,
  last_error     TEXT,
  last_error_us  INTEGER
);

CREATE TABLE counterfoil_leases (
  destination TEXT PRIMARY KEY,
  owner       TEXT,
  until_us    INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE counterfoil_cursors (
  destination TEXT NOT NULL,
  topic       TEXT NOT NULL,
  position    INTEGER NOT NULL,
  skipped_to  INTEGER NOT NULL,
  retries     INTEGER NOT NULL DEFAULT 0,
  confirmed   INTEGER NOT NULL DEFAULT 0,
  halted      TEXT,
  PRIMARY KEY (destination, topic)
);

CREATE TABLE counterfoil_marks (
  destination TEXT NOT NULL,
  topic       TEXT NOT NULL,
  position    INTEGER NOT NULL,
  at_us       INTEGER NOT NULL,
  route       TEXT,
  PRIMARY KEY (destination, topic, position)
);
CREATE INDEX counterfoil_marks_by_time ON counterfoil_marks (destination, topic, at_us);

CREATE TABLE counterfoil_parked (
  topic       TEXT NOT NULL,
  position    INTEGER NOT NULL,
  destination TEXT NOT NULL,
  seq         INTEGER NOT NULL,
  size        INTEGER NOT NULL,
  chain       INTEGER,
  resend      INTEGER NOT NULL,
  attempts    INTEGER NOT NULL,
  state       TEXT NOT NULL,
  error       TEXT,
  since_us    INTEGER NOT NULL,
  due_us      INTEGER,
  updated_us  INTEGER NOT NULL,
  confirmed   BOOLEAN NOT NULL DEFAULT false,
  PRIMARY KEY (topic, position, destination)
);
CREATE INDEX counterfoil_parked_due ON counterfoil_parked (destination, due_us) WHERE due_us IS NOT NULL;
CREATE INDEX counterfoil_parked_by_chain ON counterfoil_parked (chain, position) WHERE chain IS NOT NULL;
CREATE INDEX counterfoil_parked_unconfirmed ON counterfoil_parked (confirmed, destination, topic, position)
  WHERE state = 'delivered' AND confirmed = false;
CREATE INDEX counterfoil_parked_by_state ON counterfoil_parked (state, destination, topic, seq);

CREATE TABLE counterfoil_tallies (
  destination TEXT NOT NULL,
  topic       TEXT NOT NULL,
  state       TEXT NOT NULL,
  count       INTEGER NOT NULL,
  PRIMARY KEY (destination, topic, state)
);

CREATE TRIGGER counterfoil_tally_inserted AFTER INSERT ON counterfoil_parked BEGIN
  INSERT INTO counterfoil_tallies SELECT NEW.destination, NEW.topic, NEW.state, 1 WHERE NEW.state <> 'delivered'
  ON CONFLICT (destination, topic, state) DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER counterfoil_tally_updated AFTER UPDATE OF state ON counterfoil_parked BEGIN
  UPDATE counterfoil_tallies SET count = count - 1
  WHERE destination = OLD.destination AND topic = OLD.topic AND state = OLD.state;
  INSERT INTO counterfoil_tallies SELECT NEW.destination, NEW.topic, NEW.state, 1 WHERE NEW.state <> 'delivered'
  ON CONFLICT (destination, topic, state) DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER counterfoil_tally_deleted AFTER DELETE ON counterfoil_parked BEGIN
  UPDATE counterfoil_tallies SET count = count - 1
  WHERE destination = OLD.destination AND topic = OLD.topic AND state = OLD.state;
END;

CREATE TABLE counterfoil_troubles (
  part    TEXT NOT NULL,
  name    TEXT NOT NULL,
  error   TEXT NOT NULL,
  seen_us INTEGER NOT NULL,
  PRIMARY KEY (part, name)
);

CREATE TABLE counterfoil_actions (
  number      INTEGER PRIMARY KEY AUTOINCREMENT,
  at_us       INTEGER NOT NULL,
  operator    TEXT NOT NULL,
  action      TEXT NOT NULL,
  destination TEXT NOT NULL,
  details     TEXT NOT NULL
);
