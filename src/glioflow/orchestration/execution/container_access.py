"""The environment variables and host paths that the containers of a run are given."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from glioflow.config.schema import Settings
from glioflow.data.discovery.search import find_cases
from glioflow.errors import InputError
from glioflow.tracking.uri import get_sqlite_path

_FORWARDED_PREFIXES = ("AWS_", "GLIOFLOW_", "MLFLOW_")
_FORWARDED_NAMES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")
_AWS_DEFAULT_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
}


def select_environment() -> dict[str, str]:
    """Return the variables that configure S3, MLflow, glioflow and outgoing connections."""
    # HOME differs in the container, so boto3 needs these files' paths.
    aws_files = {name: Path(path).expanduser() for name, path in _AWS_DEFAULT_FILES.items()}
    return {name: str(path) for name, path in aws_files.items() if path.is_file()} | {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_FORWARDED_PREFIXES) or name.upper() in _FORWARDED_NAMES
    }


def list_writable_paths(settings: Settings) -> list[Path]:
    """Return the directories of a local state and of a SQLite registry."""
    paths = [] if settings.state.is_remote else [settings.state.directory]
    if database := get_sqlite_path(settings.tracking_uri):
        paths.append(database.parent)
    return paths


def list_read_only_paths(settings: Settings, environment: dict[str, str]) -> list[Path]:
    """Return the local data sources, the kubeconfig and the files that `environment` names."""
    file_names = [settings.serving.kserve.kubeconfig or "", *environment.values()]
    paths = [Path(name) for name in file_names if name.startswith("/") and Path(name).is_file()]
    for source in (settings.data.source, settings.data.test):
        if source and source.startswith("/") and Path(source).exists():
            paths += _list_source_paths(Path(source), settings.data.edition)
    return paths


def _list_source_paths(source: Path, edition: str | None) -> Iterator[Path]:
    """Yield `source`, and the directories outside it that its CSV rows or symlinks point to."""
    yield source
    with suppress(InputError):  # The task `plan` reports the same error.
        for case in find_cases(source, edition):
            for path in filter(Path.exists, case.list_paths()):
                for target in (Path(os.path.normpath(path)), path.resolve()):
                    if not target.is_relative_to(source):
                        yield target.parent
