-- What each role may do with each table and function. A test fails for one that is not listed here.
CREATE VIEW counterfoil.rights AS
SELECT name, role, privilege FROM (VALUES
  -- A writer reaches the tables only through functions that run with their owner's rights.
  ('settings rights',                     'writer consumer relay reader', 'SELECT'),
  ('stage stage_receipt',                 'writer consumer relay',        'EXECUTE'),
  ('set_context claim',                   'writer consumer',              'EXECUTE'),
  ('batch own_changes',                   'writer consumer',              'EXECUTE'),
  ('now',                                 'consumer relay reader',        'EXECUTE'),

  ('consumers inbox horizons claims',     'consumer relay reader',        'SELECT'),
  ('consumers',                           'consumer relay',               'INSERT,UPDATE'),
  ('inbox',                               'consumer relay',               'INSERT,UPDATE,DELETE'),
  ('troubles',                            'consumer relay reader',        'SELECT'),
  ('troubles',                            'consumer relay',               'INSERT,UPDATE,DELETE'),
  ('horizons',                            'relay',                        'INSERT,UPDATE'),
  ('claims',                              'relay',                        'DELETE'),

  ('events topics batches seals gaps',    'relay reader',                 'SELECT'),
  ('destinations leases cursors marks',   'relay reader',                 'SELECT'),
  ('parked tallies actions',              'relay reader',                 'SELECT'),
  ('watches due_receipts',                'relay reader',                 'SELECT'),
  ('poll seal last_seal find_unsealed',   'relay',                        'EXECUTE'),
  ('add_batches sweep',                   'relay',                        'EXECUTE'),
  ('settings',                            'relay',                        'UPDATE (retention_us)'),
  ('events',                              'relay',                        'DELETE'),
  ('topics',                              'relay',                        'INSERT,UPDATE'),
  ('batches seals gaps marks',            'relay',                        'INSERT,DELETE'),
  ('destinations leases cursors',         'relay',                        'INSERT,UPDATE,DELETE'),
  ('parked tallies due_receipts',         'relay',                        'INSERT,UPDATE,DELETE'),
  ('actions',                             'relay',                        'INSERT'),

  ('trail tree_head tree_nodes',          'relay reader',                 'SELECT'),
  ('bookmarks tombstones conflicts',      'relay reader',                 'SELECT'),
  ('arrivals explanations inputs',        'relay reader',                 'SELECT'),
  -- The trail's guards let no update through but an erasure that is on record.
  ('trail bookmarks inputs',              'relay',                        'INSERT,UPDATE'),
  ('tree_head tree_nodes arrivals',       'relay',                        'INSERT,DELETE'),
  ('tombstones explanations',             'relay',                        'INSERT'),
  ('conflicts',                           'relay',                        'INSERT,UPDATE,DELETE'),

  -- Only the owner: secrets, grants, and what triggers and other functions use.
  ('hash_key hmac grants grant_role renew_grants event_seq restart_seq context', NULL, NULL),
  ('tally refuse_trail_change require_erasure_record is_own', NULL, NULL),
  ('differ clock slots has_columns stored instant in_utc entity record_change capture_row capture_truncate', NULL, NULL)
) listed (names, roles, privileges)
CROSS JOIN string_to_table(names, ' ') name
LEFT JOIN string_to_table(roles, ' ') role ON true
LEFT JOIN string_to_table(privileges, ',') privilege ON true;

-- Who was given which role, so that a later migration can give them its new tables and functions too.
CREATE TABLE counterfoil.grants (
  grantee text COLLATE "C" NOT NULL,
  role    text COLLATE "C" NOT NULL,
  PRIMARY KEY (grantee, role)
);

-- Every migration ends with this.
CREATE PROCEDURE counterfoil.renew_grants() LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  statement text;
BEGIN
  -- Whoever has lost the use of the schema was revoked by hand, or dropped.
  DELETE FROM counterfoil.grants g WHERE g.grantee NOT IN (
    SELECT rolname::text FROM pg_namespace, aclexplode(nspacl) acl JOIN pg_roles r ON r.oid = acl.grantee
    WHERE nspname = 'counterfoil');
  FOR statement IN
    SELECT format('GRANT %s ON %s counterfoil.%I TO %I', privilege,
                  CASE privilege WHEN 'EXECUTE' THEN 'FUNCTION' ELSE 'TABLE' END, name, grantee)
    FROM counterfoil.grants JOIN counterfoil.rights USING (role)
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;

CREATE PROCEDURE counterfoil.grant_role(grantee text, role text) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  -- GRANT would cut a long name short, and take "public" for everyone.
  IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname::text = grantee) THEN
    RAISE invalid_parameter_value USING MESSAGE =
      format('PostgreSQL has no role %I; check its letter case, or make it with CREATE ROLE %1$I LOGIN', grantee);
  END IF;
  -- First, so that a role which was revoked by hand does not come back with the new one.
  CALL counterfoil.renew_grants();
  EXECUTE format('GRANT USAGE ON SCHEMA counterfoil TO %I', grantee);
  INSERT INTO counterfoil.grants VALUES (grantee, role) ON CONFLICT DO NOTHING;
  CALL counterfoil.renew_grants();
  -- A GRANT on another's schema only warns.
  IF NOT EXISTS (SELECT FROM counterfoil.grants g WHERE g.grantee = grant_role.grantee) THEN
    RAISE invalid_parameter_value USING MESSAGE = format(
      'only the schema''s owner can grant; have an administrator run `ALTER SCHEMA counterfoil OWNER TO %I`', current_user);
  END IF;
END $$;

-- Some of the functions run with their owner's rights, so nobody may call any without a grant.
REVOKE ALL ON ALL ROUTINES IN SCHEMA counterfoil FROM PUBLIC;
