# An MLflow server with PostgreSQL and S3 on one machine. See docs/registry.md.
name: glioflow-mlflow

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in mlflow/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mlflow]
      interval: 2s
      retries: 30

  s3:
    build:
      context: .
      dockerfile: s3.Dockerfile
    restart: unless-stopped
    environment:
      AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set it in mlflow/.env. To upgrade from MinIO, see CHANGELOG.md}
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in mlflow/.env. To upgrade from MinIO, see CHANGELOG.md}
    ports:
      - 127.0.0.1:9000:9000
    volumes:
      - seaweedfs:/data

  mlflow:
    build: .
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
      s3:
        condition: service_started
    environment:
      PGHOST: postgres
      PGUSER: mlflow
      PGDATABASE: mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in mlflow/.env}
      ARTIFACTS: s3://mlflow
      AWS_ENDPOINT_URL: http://s3:9000
      AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set it in mlflow/.env. To upgrade from MinIO, see CHANGELOG.md}
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in mlflow/.env. To upgrade from MinIO, see CHANGELOG.md}
      AWS_DEFAULT_REGION: us-east-1
    ports:
      - 127.0.0.1:5000:5000

volumes:
  postgres:
  seaweedfs:
