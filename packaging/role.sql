-- pgmemo's own login: enough for the catalog and the change feed. For psql 15 or later.
\getenv password PGMEMO_PASSWORD
CREATE ROLE pgmemo LOGIN REPLICATION PASSWORD :'password';
