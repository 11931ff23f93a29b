-- Counts for each reader of a broker, and for the trail as a destination.
CREATE TABLE counterfoil.consumers (
  name       text COLLATE "C" PRIMARY KEY,
  duplicates bigint NOT NULL,
  failures   bigint NOT NULL
);

-- Messages that a consumer acknowledged without being able to apply them.
CREATE TABLE counterfoil.bad_messages (
  number      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  consumer    text COLLATE "C" NOT NULL,
  received_us bigint NOT NULL,
  reason      text NOT NULL,
  headers     text NOT NULL, -- JSON
  body        bytea NOT NULL
);
