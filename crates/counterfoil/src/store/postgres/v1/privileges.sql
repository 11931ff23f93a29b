-- Some of the functions run with their owner's rights, so nobody may call any without a grant.
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA counterfoil FROM PUBLIC;
