"""Upgrading a namespace that runs MinIO, on a real API server."""

from base64 import b64decode

import pytest

from tests.cluster.conftest import ROOT


@pytest.mark.parametrize("has_bundled_s3", [True, False])
def test_the_fixed_access_key_is_replaced_only_for_the_bundled_server(kubernetes, has_bundled_s3):
    namespace = f"bundled-s3-{has_bundled_s3}".lower()
    create = ("create", "--namespace", namespace)
    kubernetes.kubectl("create", "namespace", namespace)
    if has_bundled_s3:
        kubernetes.kubectl(*create, "service", "clusterip", "glioflow-s3", "--tcp=9000")
    original = {"AWS_ACCESS_KEY_ID": "glioflow", "AWS_SECRET_ACCESS_KEY": "a", "OTHER": "b"}
    literals = [f"--from-literal={key}={value}" for key, value in original.items()]
    kubernetes.kubectl(*create, "secret", "generic", "glioflow", *literals)

    def run_secrets_script():
        kubernetes.run(ROOT / "k8s/secrets.sh", namespace, check=True)
        data = kubernetes.get("secret/glioflow", "--namespace", namespace)["data"]
        return {key: b64decode(value).decode() for key, value in data.items()}

    upgraded = run_secrets_script()
    assert len(upgraded["AWS_ACCESS_KEY_ID"]) == (48 if has_bundled_s3 else len("glioflow"))
    assert upgraded | {"AWS_ACCESS_KEY_ID": "glioflow"} == original
    assert run_secrets_script() == upgraded


def test_seaweedfs_does_not_mount_or_delete_the_minio_claim(kubernetes):
    spec = kubernetes.get("statefulset/glioflow-s3")["spec"]
    assert "data" not in [claim["metadata"]["name"] for claim in spec["volumeClaimTemplates"]]
    assert set(spec["persistentVolumeClaimRetentionPolicy"].values()) == {"Retain"}
