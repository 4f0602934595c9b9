import pytest

from glioflow.serving.model_repository import LoadedModel, ModelRepository
from tests.support.bundles import make_bundle
from tests.support.endpoints import open_server_client


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    return make_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="module")
def repository(bundle):
    return ModelRepository(LoadedModel.from_bundle(bundle, version=7))


@pytest.fixture(scope="module")
def client(repository):
    with open_server_client(repository) as client:
        yield client
