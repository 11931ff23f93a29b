-- Columns that end in _us count microseconds since 1970.
CREATE TABLE counterfoil_settings (
  version       INTEGER PRIMARY KEY,
  source        TEXT NOT NULL,
  default_topic TEXT NOT NULL,
  retention_us  INTEGER
);
INSERT INTO counterfoil_settings (version, source, default_topic)
VALUES (1, coalesce({source}, 'source-' || lower(hex(randomblob(6)))), {default_topic});
