"""The client for an MLflow tracking store and its model registry."""

import json
import logging
import os
import sqlite3
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glioflow.errors import GlioflowError
from glioflow.redaction import redact_credentials
from glioflow.storage.atomic import stage_path
from glioflow.storage.disk_space import describe_write_failure
from glioflow.storage.locks import create_file_lock
from glioflow.storage.permissions import create_restricted_directory, restrict_path
from glioflow.tracking.uri import RegistryUnreachableError, get_sqlite_path

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from starlette.types import ASGIApp

ARTIFACT_DIRECTORY = "mlartifacts"
"""The artifact directory beside a SQLite database."""

_ENVIRONMENT_DEFAULTS = {
    "MLFLOW_CONFIGURE_LOGGING": "false",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # By default a model includes the pyproject.toml and uv.lock of the working directory.
    "MLFLOW_UV_AUTO_DETECT": "false",
    "MLFLOW_LOG_UV_FILES": "false",
    # By default MLflow retries an unreachable server for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
}
_ARTIFACT_URI_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


@dataclass(frozen=True)
class TrackingClient:
    """The MLflow store at `uri`: a SQLite database or a server. Constructing it does no I/O.

    All writes and downloads use `open_client`, which imports MLflow. That import takes seconds,
    so the `read_*` methods query the database or the REST API directly. They exist for
    `segment`, `serve`, `models list` and a run with no new data; otherwise use `open_client`.
    """

    uri: str

    @property
    def sqlite_path(self) -> Path | None:
        """The SQLite file, or None for a server."""
        return get_sqlite_path(self.uri)

    @contextmanager
    def open_client(self) -> Iterator[MlflowClient]:
        """Yield an `MlflowClient`, and convert its errors to `GlioflowError`.

        Creates a missing SQLite database. Does not set MLflow's global tracking URI.
        """
        if self.sqlite_path is None:
            self._get_json("registered-models/search", max_results=1)
        for name, value in _ENVIRONMENT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException
        from requests import RequestException

        logging.getLogger("mlflow").setLevel(logging.CRITICAL)
        try:
            if database := self.sqlite_path:
                _create_database(database)
                _restrict_storage(database)
                _relocate_artifact_uris(database)
            yield MlflowClient(self.uri, self.uri)
        except (MlflowException, RequestException, sqlite3.Error) as error:
            if self.sqlite_path and (message := describe_write_failure(error, self.sqlite_path)):
                raise GlioflowError(message) from error
            cause = str(error).partition("\n")[0][:400]
            raise GlioflowError(
                redact_credentials(f"MLflow at {self.uri} failed: {cause}")
            ) from error

    def download_artifacts(self, artifact_uri: str, output_directory: str) -> Path:
        """Download a file or a directory, and return its local path."""
        with self.open_client():
            from mlflow.artifacts import download_artifacts

            return Path(
                download_artifacts(artifact_uri, dst_path=output_directory, tracking_uri=self.uri)
            )

    def create_ui_app(self) -> ASGIApp:
        """Return MLflow's UI for the SQLite database. This configures the process's environment."""
        artifact_root = Path(str(self.sqlite_path)).with_name(ARTIFACT_DIRECTORY)
        # Create the database under the lock first: MLflow's server would race with a first run.
        with self.open_client():
            from mlflow.server import constants, fastapi_app

        os.environ |= {
            constants.BACKEND_STORE_URI_ENV_VAR: self.uri,
            constants.REGISTRY_STORE_URI_ENV_VAR: self.uri,
            constants.ARTIFACT_ROOT_ENV_VAR: artifact_root.as_uri(),
        }
        return fastapi_app.create_fastapi_app()

    def read_model_aliases(self, tag: str) -> dict[str, dict[str, int]]:
        """Return `{model name: {alias: version}}` for the registered models that have `tag`."""
        if not self.sqlite_path:
            return {
                model["name"]: {
                    row["alias"]: int(row["version"]) for row in model.get("aliases", [])
                }
                for model in self._search_registry("registered-models", f"tags.`{tag}` LIKE '%'")
            }
        query = """SELECT name, (SELECT json_group_object(alias, version)
                FROM registered_model_aliases WHERE name = tags.name)
            FROM registered_model_tags AS tags WHERE key = ?"""
        return {
            name: json.loads(aliases)
            for name, aliases in _execute_query(self.sqlite_path, query, tag)
        }

    def read_model_versions(self, name: str) -> list[tuple[int, int, str, dict[str, str]]]:
        """Return `(version, creation time in ms, run ID, tags)` for each version of a model."""
        if not self.sqlite_path:
            return [
                (
                    int(row["version"]),
                    int(row["creation_timestamp"]),
                    row.get("run_id", ""),
                    _parse_key_values(row.get("tags", [])),
                )
                for row in self._search_registry("model-versions", f"name = '{name}'")
            ]
        query = """SELECT version, creation_time, run_id, (SELECT json_group_object(key, value)
                FROM model_version_tags WHERE name = versions.name AND version = versions.version)
            FROM model_versions AS versions
            WHERE name = ? AND current_stage != 'Deleted_Internal'"""
        return [
            (version, creation_time, run_id, json.loads(tags))
            for version, creation_time, run_id, tags in _execute_query(
                self.sqlite_path, query, name
            )
        ]

    def read_run_parameters(self, name: str, tag: str) -> dict[str, str]:
        """Return the parameters of the run whose ID is the value of `tag` on model `name`."""
        if self.sqlite_path:
            query = """SELECT params.key, params.value FROM registered_model_tags AS tags
                JOIN params ON run_uuid = tags.value WHERE name = ? AND tags.key = ?"""
            return dict(_execute_query(self.sqlite_path, query, name, tag))
        model = self._get_json("registered-models/get", name=name)["registered_model"]
        run = self._get_json("runs/get", run_id=_parse_key_values(model["tags"])[tag])["run"]
        return _parse_key_values(run["data"].get("params", []))

    def _search_registry(self, resource: str, filter: str) -> Iterator[dict[str, Any]]:
        page: dict[str, str] = {}
        while True:
            response = self._get_json(f"{resource}/search", filter=filter, max_results=1000, **page)
            yield from response.get(resource.replace("-", "_"), [])
            if not response.get("next_page_token"):
                return
            page = {"page_token": response["next_page_token"]}

    def _get_json(self, route: str, **query: str | int) -> dict[str, Any]:
        """GET a route of MLflow's REST API, with the credentials that `MlflowClient` sends."""
        import httpx

        user, password = (
            os.getenv("MLFLOW_TRACKING_USERNAME"),
            os.getenv("MLFLOW_TRACKING_PASSWORD"),
        )
        token = os.getenv("MLFLOW_TRACKING_TOKEN")
        try:
            response = httpx.get(
                f"{self.uri.rstrip('/')}/api/2.0/mlflow/{route}",
                params=query,
                follow_redirects=True,
                auth=(user, password) if user and password else None,
                headers={"Authorization": f"Bearer {token}"} if token else None,
                verify=_get_ssl_context(os.getenv("MLFLOW_TRACKING_SERVER_CERT_PATH")),
                timeout=httpx.Timeout(
                    float(os.getenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")), connect=2
                ),
            )
            if not response.is_success:
                raise RegistryUnreachableError.from_uri(self.uri, f"HTTP {response.status_code}")
            return response.json()
        except httpx.InvalidURL:  # Its message may quote a part of the password.
            cause = "invalid URL; percent-encode any special character in its password"
            raise RegistryUnreachableError.from_uri(self.uri, cause) from None
        except (httpx.HTTPError, ValueError) as error:
            raise RegistryUnreachableError.from_uri(self.uri, error) from error


def get_or_create_experiment(client: MlflowClient, name: str) -> str:
    """Return the ID of experiment `name`. Create it if missing, and restore it if deleted."""
    if client.get_experiment_by_name(name) is None:
        database = get_sqlite_path(client.tracking_uri)
        location = (database.with_name(ARTIFACT_DIRECTORY) / name).as_uri() if database else None
        with suppress_mlflow_error("RESOURCE_ALREADY_EXISTS"):
            client.create_experiment(name, location)
    experiment = client.get_experiment_by_name(name)
    assert experiment is not None
    if experiment.lifecycle_stage != "active":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


@contextmanager
def suppress_mlflow_error(error_code: str) -> Iterator[None]:
    """Suppress an `MlflowException` that has `error_code`."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != error_code:
            raise


def _create_database(database: Path) -> None:
    """Create a missing `database` atomically, which MLflow's migrations alone do not."""
    if database.exists():
        return
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with create_file_lock(database):  # Also creates the parent directory.
        if not database.exists():
            with stage_path(database) as temporary_path:
                uri = temporary_path.as_uri().replace("file://", "sqlite:///")
                SqlAlchemyStore(
                    uri, database.with_name(ARTIFACT_DIRECTORY).as_uri()
                ).engine.dispose()


def _restrict_storage(database: Path) -> None:
    """Close the database and its artifacts, which show scans and patient IDs, to other accounts."""
    restrict_path(database)
    with suppress(OSError):  # A read-only registry must still open.
        create_restricted_directory(database.with_name(ARTIFACT_DIRECTORY))


def _relocate_artifact_uris(database: Path) -> None:
    """Rewrite the absolute artifact URIs in `database` if its workspace was moved or copied."""
    new_root = database.with_name(ARTIFACT_DIRECTORY).as_uri()
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
        old_root = next(connection.execute(query), [""])[0].removesuffix("/0")
        if old_root == new_root or not old_root.endswith(f"/{ARTIFACT_DIRECTORY}"):
            return
        for table, column in _ARTIFACT_URI_COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE instr({column}, :old || '/') = 1",
                {"new": new_root, "old": old_root},
            )


def _execute_query(database: Path, query: str, *parameters: str) -> list[Any]:
    if not database.exists():
        return []
    try:
        # Not mode=ro: the next reader must be able to roll back the transaction of a killed writer.
        with closing(
            sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True, timeout=10)
        ) as connection:
            return connection.execute(query, parameters).fetchall()
    except sqlite3.Error as error:
        raise RegistryUnreachableError(
            f"Cannot read the registry database {database} ({error}). "
            "Retry, or restore it from a backup."
        ) from error


@cache
def _get_ssl_context(ca_file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


def _parse_key_values(pairs: list[dict[str, str]]) -> dict[str, str]:
    return {pair["key"]: pair.get("value", "") for pair in pairs}
