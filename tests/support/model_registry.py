"""Fixtures for a model registry with its artifact store, on SQLite or on an MLflow server."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

from glioflow.promotion import actions
from glioflow.promotion.audit_log import read_audit_log
from glioflow.registry import catalog
from glioflow.registry.registration import register_bundle
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.tracking.client import TrackingClient
from tests.support.bundles import make_bundle

_bundle_counter = count()


@dataclass
class RegistryFixture:
    tracking: TrackingClient
    store: ArtifactStore
    directory: Path

    def add_version(self, quality=1.0, **options):
        bundle = make_bundle(self.directory / f"bundle-{next(_bundle_counter)}", quality, **options)
        return register_bundle(bundle, self.tracking, self.store).version

    def force_version(self, version, name="unet", reason="a test"):
        return actions.force_promotion(self.tracking, name, version, reason, self.store)

    def roll_back_champion(self, **options):
        return actions.roll_back_champion(self.tracking, "unet", "", self.store, **options)

    def read_entries(self, name="unet"):
        return read_audit_log(self.tracking, name)

    def list_transitions(self, name="unet"):
        return [
            (entry.action, entry.before, entry.after)
            for entry in self.read_entries(name)
            if entry.completed
        ]

    @property
    def champion(self):
        return catalog.list_champions(self.tracking).get("unet")


@pytest.fixture
def registry(tracking, tmp_path):
    return RegistryFixture(tracking, ArtifactStore(tmp_path / "workspace" / "state"), tmp_path)


@pytest.fixture(params=["tracking_uri", "server_uri"], ids=["sqlite", "server"])
def any_registry(request, tmp_path):
    """A registry, parametrized over SQLite and an MLflow server."""
    tracking = TrackingClient(request.getfixturevalue(request.param))
    return RegistryFixture(tracking, ArtifactStore(tmp_path / "state"), tmp_path)
