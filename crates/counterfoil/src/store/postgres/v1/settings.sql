-- IF NOT EXISTS would still ask for the right to create schemas.
DO $$ BEGIN
  IF to_regnamespace('counterfoil') IS NULL THEN CREATE SCHEMA counterfoil; END IF;
END $$;

CREATE TABLE counterfoil.settings (
  version       bigint PRIMARY KEY,
  source        text NOT NULL,
  default_topic text NOT NULL,
  retention_us  bigint
);
INSERT INTO counterfoil.settings (version, source, default_topic)
VALUES (1, coalesce({source}, 'source-' || right(gen_random_uuid()::text, 12)), {default_topic});

-- Columns that end in _us count microseconds since 1970, on this clock.
CREATE FUNCTION counterfoil.now() RETURNS bigint LANGUAGE sql STABLE
RETURN (extract(epoch FROM statement_timestamp()) * 1000000)::bigint;

-- The same clock, as it moves during a statement.
CREATE FUNCTION counterfoil.clock() RETURNS bigint LANGUAGE sql
RETURN (date_part('epoch', clock_timestamp()) * 1000000)::bigint;
