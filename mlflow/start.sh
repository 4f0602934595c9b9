#!/bin/sh
# Starts an MLflow server on PostgreSQL and S3. The image and the tests both run this file.
#
# PostgreSQL is named by libpq's own variables, which keeps the password off the command line.
# Clients send and fetch files through the server, so only the server needs the AWS_* variables.
set -eu
: "${PGHOST:?}" "${PGUSER:?}" "${PGPASSWORD:?}" "${PGDATABASE:?}" "${ARTIFACTS:?an s3:// prefix}"

export MLFLOW_DISABLE_TELEMETRY=true DO_NOT_TRACK=true MLFLOW_MODEL_CATALOG_URI=""
# glioflow uses neither, and the job runner is several more processes.
export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_ENABLE_AI_GATEWAY=false
# By default uvicorn closes a connection after 5 idle seconds, about the pause between two requests
# of a registration. MLflow's client does not retry a POST that races with the close.
export UVICORN_TIMEOUT_KEEP_ALIVE=3600

exec mlflow server \
    --backend-store-uri "postgresql+psycopg2:///$PGDATABASE" \
    --artifacts-destination "$ARTIFACTS" \
    --host "${MLFLOW_HOST:-127.0.0.1}" \
    --port "${MLFLOW_PORT:-5000}" \
    --workers "${MLFLOW_WORKERS:-1}" \
    --allowed-hosts "${MLFLOW_SERVER_ALLOWED_HOSTS:-localhost:*,127.0.0.1:*}"
