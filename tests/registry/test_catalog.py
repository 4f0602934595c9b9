import pytest

from glioflow.registry import catalog
from glioflow.tracking.client import TrackingClient
from glioflow.tracking.uri import RegistryUnreachableError
from tests.support.programs import find_free_port


def test_list_champions_reports_unreachable_server_without_credentials():
    unreachable = TrackingClient(f"http://me:secret@127.0.0.1:{find_free_port()}")
    with pytest.raises(RegistryUnreachableError, match=r"http://127\.0\.0\.1") as error_info:
        catalog.list_champions(unreachable)
    assert "secret" not in str(error_info.value)
