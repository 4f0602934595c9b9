import pytest

from glioflow.tracking.client import TrackingClient
from glioflow.tracking.runs import create_run


@pytest.mark.parametrize("uri_fixture", ["tracking_uri", "server_uri"], ids=["sqlite", "server"])
def test_direct_reads_return_what_mlflow_client_wrote(request, uri_fixture):
    tracking = TrackingClient(request.getfixturevalue(uri_fixture))
    tags = {"seed": "7", "note": '{"quoted": "é\\n"}'}
    with tracking.open_client() as client:
        run_id = create_run(client, "run", {})
        client.log_param(run_id, "steps", "5")
        source = client.get_run(run_id).info.artifact_uri
        client.create_registered_model("untagged")
        for name in ("first", "second"):
            client.create_registered_model(name, {"marker": run_id})
        tagged = client.create_model_version("first", source, run_id, tags)
        untagged = client.create_model_version("first", source, run_id)
        deleted = client.create_model_version("first", source, run_id)
        client.delete_model_version("first", deleted.version)
        client.create_model_version("second", source, run_id, {"other": "model"})
        client.set_registered_model_alias("first", "champion", "2")

    assert tracking.read_model_aliases("marker") == {"first": {"champion": 2}, "second": {}}
    assert sorted(tracking.read_model_versions("first")) == [
        (1, tagged.creation_timestamp, run_id, tags),
        (2, untagged.creation_timestamp, run_id, {}),
    ]
    assert tracking.read_run_parameters("first", "marker") == {"steps": "5"}
