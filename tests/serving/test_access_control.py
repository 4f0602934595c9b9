import pytest

from glioflow.errors import InputError
from glioflow.serving.access_control import create_listener
from tests.support.endpoints import FILES, open_server_client


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "localhost.example"])
def test_create_listener_rejects_non_loopback_host_without_token(host, monkeypatch):
    monkeypatch.delattr("socket.create_server")
    with pytest.raises(InputError, match="GLIOFLOW_TOKEN"):
        create_listener(host, 0, None)


def test_create_listener_reports_port_in_use():
    with (
        create_listener("127.0.0.1", 0, None) as listener,
        pytest.raises(InputError, match="already in use"),
    ):
        create_listener("127.0.0.1", listener.getsockname()[1], None)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8080", 200),
        ("[::1]:8080", 200),
        ("127.0.0.1", 200),
        ("rebound.example:8080", 403),
        ("127.0.0.1.example", 403),
        ("[", 403),
    ],
)
def test_server_without_token_accepts_only_loopback_host_header(client, host, status):
    assert client.get("/v2", headers={"Host": host}).status_code == status


def test_cross_origin_post_is_rejected(client):
    def post_for_status(**headers):
        http_headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return client.post("/segment", files=FILES, headers=http_headers).status_code

    assert post_for_status(Origin="http://other.example") == post_for_status(Origin="null") == 403
    assert (
        post_for_status(Origin="http://127.0.0.1:1")
        == post_for_status(Sec_Fetch_Site="same-site")
        == 403
    )
    assert (
        post_for_status(Origin=str(client.base_url))
        == post_for_status(Sec_Fetch_Site="same-origin")
        == 200
    )


def test_token_is_required_except_for_health_probes(repository):
    with open_server_client(repository, token="sesame") as client:
        assert client.get("/v2/health/live").is_success
        assert client.get("/v2/health/ready").is_success
        for path in ("/v2", "/v2/models/unet", "/metrics", "/openapi.json", "/nowhere"):
            assert client.get(path).status_code == 401
        for authorization in (b"Bearer sesam", b"Bearer", b"sesame", b"Basic !", b"Bearer \xe9"):
            response = client.post(
                "/segment", files=FILES, headers={b"Authorization": authorization}
            )
            assert response.status_code == 401
        valid_headers = {"Authorization": "Bearer sesame", "Host": "glioflow.example"}
        assert client.post("/segment", files=FILES, headers=valid_headers).is_success
        assert client.get("/v2", auth=("anyone", "sesame")).is_success


def test_sign_in_redirects_to_same_server_without_token(repository):
    with open_server_client(repository, token="sesame") as client:
        client.cookies.set(f"glioflow-{client.base_url.port}", "guess")
        assert client.get("/v2", params={"token": "é"}).status_code == 401
        client.cookies.clear()
        url = client.base_url.copy_with(raw_path=b"//other.example/a?token=sesame&b=c")
        response = client.get(url)
        assert response.headers["location"] == "/other.example/a?b=c"
        assert "sesame" not in response.headers["set-cookie"]
        assert client.get("/v2").is_success
