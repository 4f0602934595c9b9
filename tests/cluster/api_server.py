"""A real Kubernetes API server on etcd. It validates, admits and authorises, and runs no pod."""

import os
import secrets
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.programs import find_free_port, find_program, is_url_ready, run_in_background

SERVICE_CIDR = "10.96.0.0/24"


@dataclass
class Kubernetes:
    directory: Path
    url: str
    token: str

    @property
    def certificate(self):
        return self.directory / "apiserver.crt"

    @property
    def signing_key(self):
        return self.directory / "service-account.key"

    def kubeconfig(self, token=None):
        path = self.directory / f"{secrets.token_hex(4)}.kubeconfig"
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        context = {"cluster": "test", "user": "test", "namespace": "glioflow"}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token or self.token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        path.write_text(yaml.safe_dump(config))
        return path

    def run(self, *command, token=None, **options):
        """Run a program whose kubectl reaches this server and no other."""
        env = {
            "KUBECONFIG": str(self.kubeconfig(token)),
            "HOME": str(self.directory),
            "PATH": f"{Path(find_program('kubectl')).parent}{os.pathsep}{os.environ['PATH']}",
        }
        command = list(map(str, command))
        return subprocess.run(command, env=env, capture_output=True, text=True, **options)

    def kubectl(self, *arguments, given=None):
        """What an administrator's command prints. A warning fails the test."""
        text = yaml.safe_dump(given) if given else ""
        done = self.run("kubectl", "--warnings-as-errors", *arguments, input=text)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, *what):
        return yaml.load(self.kubectl("get", *what, "--ignore-not-found", "-ojson"), yaml.CLoader)

    def token_of(self, account):
        return self.kubectl("create", "token", account).strip()


@contextmanager
def run_api_server(directory, address="127.0.0.1"):
    """Yield a `Kubernetes` client of a server that listens on `address`."""
    port = find_free_port()
    client_url, peer_url = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
    server = Kubernetes(directory, f"https://{address}:{port}", secrets.token_hex(16))
    (directory / "tokens").write_text(f"{server.token},admin,admin,system:masters\n")
    server.signing_key.write_bytes(
        ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    etcd_command = [
        *(find_program("etcd"), "--data-dir=etcd", f"--listen-peer-urls={peer_url}"),
        *(f"--listen-client-urls={client_url}", f"--advertise-client-urls={client_url}"),
        *(f"--initial-advertise-peer-urls={peer_url}", f"--initial-cluster=default={peer_url}"),
    ]
    # A loopback address is not a valid endpoint of the Service `kubernetes`.
    reconciler = "none" if address == "127.0.0.1" else "lease"
    api_command = [
        *(find_program("kube-apiserver"), f"--etcd-servers={client_url}", f"--secure-port={port}"),
        *(f"--bind-address={address}", f"--advertise-address={address}", f"--cert-dir={directory}"),
        *(f"--endpoint-reconciler-type={reconciler}", f"--service-cluster-ip-range={SERVICE_CIDR}"),
        f"--service-account-key-file={server.signing_key}",
        f"--service-account-signing-key-file={server.signing_key}",
        *(f"--service-account-issuer={server.url}", "--token-auth-file=tokens"),
        *("--authorization-mode=RBAC", "--kubelet-preferred-address-types=InternalIP"),
    ]

    def is_ready():
        has_certificate = server.certificate.exists()
        return has_certificate and server.run("kubectl", "get", "--raw=/readyz").returncode == 0

    with (
        run_in_background(
            etcd_command, lambda: is_url_ready(f"{client_url}/health"), cwd=directory
        ),
        run_in_background(api_command, is_ready, cwd=directory),
    ):
        yield server
