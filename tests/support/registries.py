"""Fixtures for an empty SQLite registry, copied from a template: MLflow's migrations are slow."""

import shutil
from importlib.metadata import version

import pytest

from glioflow.tracking.client import TrackingClient


@pytest.fixture(scope="session")
def empty_registry(request, tmp_path_factory):
    """The template for a workspace's `mlflow.db`, cached between test runs."""
    cache = getattr(request.config, "cache", None)
    directory = cache.mkdir("registry") if cache else tmp_path_factory.mktemp("registry")
    database = directory / f"mlflow-{version('mlflow')}.db"
    if not database.exists():
        with TrackingClient(f"sqlite:///{database}").open_client():
            pass
    return database


@pytest.fixture
def tracking_uri(empty_registry, tmp_path):
    """An empty registry in the workspace `tmp_path / "workspace"`."""
    (tmp_path / "workspace").mkdir(0o700, exist_ok=True)
    return f"sqlite:///{shutil.copy(empty_registry, tmp_path / 'workspace' / 'mlflow.db')}"


@pytest.fixture
def tracking(tracking_uri):
    return TrackingClient(tracking_uri)
