#!/bin/bash
# The official image's contract: a password is required, initdb runs only on an empty PGDATA, the
# temporary server needs a writable socket directory, and remote clients must authenticate.
set -euo pipefail
[ "$1" = postgres ] || exec "$@"

mkdir -p "$PGDATA"
chmod 00700 "$PGDATA" || true
if [ "$(id -u)" = 0 ]; then
  chown -R postgres "$PGDATA" /var/run/postgresql
  exec setpriv --reuid postgres --regid postgres --init-groups "$0" "$@"
fi

if [ ! -s "$PGDATA/PG_VERSION" ]; then
  : "${POSTGRES_PASSWORD:?the database is uninitialized and has no superuser password}"
  user=${POSTGRES_USER:-postgres}
  database=${POSTGRES_DB:-$user}
  initdb --username "$user" --pwfile <(echo "$POSTGRES_PASSWORD")
  echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
  PGUSER=$user pg_ctl --wait --options "-c listen_addresses=''" start
  [ "$database" = postgres ] || PGHOST='' createdb --username "$user" "$database"
  pg_ctl --wait --mode fast stop
fi
exec "$@"
