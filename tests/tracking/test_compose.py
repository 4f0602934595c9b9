import yaml

from tests.support.tracking_server import DEPLOYMENT


def test_compose_file_has_no_default_password_and_only_loopback_ports():
    services = yaml.safe_load((DEPLOYMENT / "compose.yaml").read_text())["services"].values()
    ports = [port for service in services for port in service.get("ports", [])]
    secrets = [
        value
        for service in services
        for name, value in service["environment"].items()
        if "PASSWORD" in name or "SECRET" in name
    ]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}
    assert {":?" in secret for secret in secrets} == {True}
