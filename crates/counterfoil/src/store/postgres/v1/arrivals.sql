-- The positions that have reached the trail, as ranges that neither touch nor overlap.
CREATE TABLE counterfoil.arrivals (
  source   text COLLATE "C" NOT NULL,
  topic    text COLLATE "C" NOT NULL,
  low      bigint NOT NULL,
  high     bigint NOT NULL,
  since_us bigint NOT NULL, -- when the first of them came, and so since when any hole below is known
  PRIMARY KEY (source, topic, high)
);

-- Positions that are not to come. `why` points to the record that says so.
CREATE TABLE counterfoil.explanations (
  source text COLLATE "C" NOT NULL,
  topic  text COLLATE "C" NOT NULL,
  low    bigint NOT NULL,
  high   bigint NOT NULL,
  why    text NOT NULL,
  PRIMARY KEY (source, topic, low, high)
);

-- How far each input has read. It is kept up only while a relay asks about missing events;
-- the row with no name has the times of the first and the last of those questions.
CREATE TABLE counterfoil.inputs (
  name         text COLLATE "C" PRIMARY KEY,
  seen_us      bigint NOT NULL,
  caught_up_us bigint NOT NULL
) WITH (fillfactor = 20);
