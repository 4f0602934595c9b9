from dataclasses import replace

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from glioflow.data.quality.drift import MIN_DRIFT_CASES, DriftReference
from glioflow.imaging.normalization import preprocess_case
from glioflow.imaging.phantoms import make_phantom
from glioflow.inference.bundle import MANIFEST_FILENAME, BundleManifest
from glioflow.serving.model_repository import LoadedModel, ModelRepository
from tests.support.bundles import make_bundle
from tests.support.endpoints import CASE, FILES, encode_form_files, open_server_client


def read_samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_responses_are_counted_by_route_template(client):
    client.post("/segment", files=FILES)
    client.get("/v2/models/secret")
    client.get("/secret")
    samples = read_samples(client)
    assert samples["glioflow_requests_total", "/segment", "200"] == 1
    assert samples["glioflow_requests_total", "/v2/models/{name}", "404"] == 1
    assert samples["glioflow_segment_seconds_count", "unet", "7"] == 1
    assert samples["glioflow_serving", "unet", "7"] == 1
    assert "secret" not in str(samples)


def test_documentation_pages_that_need_cdn_are_disabled(client):
    assert {client.get(path).status_code for path in ("/docs", "/redoc")} == {404}
    assert "/segment" in client.get("/openapi.json").json()["paths"]


def test_drift_is_measured_over_recent_requests(tmp_path):
    cases = [make_phantom(number, shape=CASE.grid.shape) for number in range(16 + MIN_DRIFT_CASES)]
    reference = DriftReference.from_cases(preprocess_case(case)[0] for case in cases[:16])
    manifest = BundleManifest.from_file(make_bundle(tmp_path) / MANIFEST_FILENAME)
    manifest.model_copy(update={"drift": reference}).write_file(tmp_path / MANIFEST_FILENAME)
    with open_server_client(
        ModelRepository(LoadedModel.from_bundle(tmp_path, version=1))
    ) as client:
        assert client.get("/v2/models/unet").json()["drift"] is None
        for case in cases[16:]:
            assert ("glioflow_drift_flagged", "unet", "1") not in read_samples(client)
            client.post("/segment", files=encode_form_files(case))
        assert read_samples(client)["glioflow_drift_flagged", "unet", "1"] == 0
        for case in cases[16:]:
            thick_slice_scans = {
                name: replace(scan, voxels=np.repeat(scan.voxels[..., ::4], 4, axis=2))
                for name, scan in case.scans.items()
            }
            client.post("/segment", files=encode_form_files(replace(case, scans=thick_slice_scans)))
        assert read_samples(client)["glioflow_drift_flagged", "unet", "1"] == 1
        assert client.get("/v2/models/unet").json()["drift"]["cases"] == 2 * MIN_DRIFT_CASES
