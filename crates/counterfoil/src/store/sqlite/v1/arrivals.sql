-- The tables of the same names on PostgreSQL describe these.
CREATE TABLE counterfoil_arrivals (
  source   TEXT NOT NULL,
  topic    TEXT NOT NULL,
  low      INTEGER NOT NULL,
  high     INTEGER NOT NULL,
  since_us INTEGER NOT NULL,
  PRIMARY KEY (source, topic, high)
);

CREATE TABLE counterfoil_explanations (
  source TEXT NOT NULL,
  topic  TEXT NOT NULL,
  low    INTEGER NOT NULL,
  high   INTEGER NOT NULL,
  why    TEXT NOT NULL,
  PRIMARY KEY (source, topic, low, high)
);

CREATE TABLE counterfoil_inputs (
  name         TEXT PRIMARY KEY,
  seen_us      INTEGER NOT NULL,
  caught_up_us INTEGER NOT NULL
);
