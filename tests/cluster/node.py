"""A single-node Kubernetes cluster in a network namespace that has no route to the host."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from string import Template

import pytest

from tests.cluster.api_server import SERVICE_CIDR, Kubernetes, run_api_server
from tests.support.programs import find_program, run_in_background, wait_until

NODE_NAME = "node"
NODE_ADDRESS = "10.244.0.1"
_POD_CIDR = "10.244.0.0/24"
_CONFIG_DIRECTORY = Path(__file__).with_name("node_config")


@dataclass(frozen=True)
class Node:
    kubernetes: Kubernetes
    directory: Path
    command_prefix: list[str]
    """Runs a command in the node's mount and PID namespaces."""

    def run_ctr(self, *arguments):
        """Run containerd's client on the kubelet's images and containers."""
        command = [*self.command_prefix, find_program("ctr"), "--namespace=k8s.io", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    @contextmanager
    def forward_port(self, resource, port):
        """Run `kubectl port-forward` for the length of the block, and yield the local URL."""
        command = [find_program("kubectl"), "port-forward", resource, port]
        environment = {"KUBECONFIG": self.kubernetes.kubeconfig(), "HOME": self.directory}

        def is_listening():
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        with run_in_background(command, is_listening, env=environment):
            yield f"http://127.0.0.1:{port}"

    def create_volume(self, name, size):
        """Create a local PersistentVolume, and return its directory."""
        path = self.directory / "volumes" / name
        path.mkdir(parents=True, exist_ok=True)
        selector = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE_NAME]}
        spec = {
            "capacity": {"storage": size},
            "accessModes": ["ReadWriteOnce"],
            # Unlike a hostPath, a local volume is owned by root until the pod's fsGroup applies.
            "local": {"path": str(path)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [selector]}]}},
        }
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
        self.kubernetes.kubectl("apply", "--filename=-", given=volume | {"spec": spec})
        return path


@contextmanager
def run_node(directory, pause_image):
    """Yield a Ready `Node`. The calling thread is in its network namespace until the block ends.

    No pod starts before `pause_image` is imported. The programs' logs stay in `directory`.
    """
    if os.geteuid() != 0:
        pytest.skip("needs root, to create namespaces and run a kubelet")
    with ExitStack() as stack:
        stack.callback(_remove_containers, directory)
        stack.enter_context(_enter_network_namespace())
        kubernetes = stack.enter_context(run_api_server(directory, NODE_ADDRESS))
        kubeconfig = kubernetes.kubeconfig()
        variables = {
            "directory": directory,
            "address": NODE_ADDRESS,
            "pod_cidr": _POD_CIDR,
            "kubeconfig": kubeconfig,
            "pause_image": pause_image,
            "cni_directory": Path(find_program("host-local", "/usr/lib/cni")).parent,
        }
        for name in ("containerd.toml", "bridge.conflist", "kubelet.yaml", "Corefile"):
            template = Template((_CONFIG_DIRECTORY / name).read_text())
            (directory / name).write_text(template.substitute(variables))

        processes = []
        stack.callback(lambda: [process.wait() for process in processes])
        command_prefix = stack.enter_context(_create_process_namespaces(directory))
        for program, arguments in _list_programs(directory, kubernetes, kubeconfig).items():
            command = [*command_prefix, find_program(program), *arguments]
            with (directory / f"{program}.log").open("w") as log:
                processes.append(subprocess.Popen(command, stdout=log, stderr=log))

        def is_ready():
            exited = [process.args for process in processes if process.poll() is not None]
            assert not exited, f"{exited} exited; the logs are in {directory}"
            wait = ("wait", f"node/{NODE_NAME}", "--for=condition=Ready", "--timeout=5s")
            return kubernetes.run("kubectl", *wait).returncode == 0

        wait_until(is_ready, 300)
        yield Node(kubernetes, directory, command_prefix)


def _list_programs(directory, kubernetes, kubeconfig):
    """The arguments of each program, by its name."""
    client = f"--kubeconfig={kubeconfig}"
    controller = [client, "--leader-elect=false", "--secure-port=0"]
    hostname = f"--hostname-override={NODE_NAME}"
    return {
        "containerd": [f"--config={directory}/containerd.toml"],
        "kube-controller-manager": [
            *controller,
            f"--service-account-private-key-file={kubernetes.signing_key}",
            f"--root-ca-file={kubernetes.certificate}",
            "--flex-volume-plugin-dir=/var/lib/kubelet/volume-plugins",
            # On a loaded machine a late heartbeat would mark every pod as not Ready.
            "--node-monitor-grace-period=10m",
        ],
        "kube-scheduler": controller,
        # The size of the conntrack table is a setting of the host, so 0 leaves it unchanged.
        "kube-proxy": [
            client,
            hostname,
            f"--cluster-cidr={_POD_CIDR}",
            "--conntrack-max-per-core=0",
        ],
        "coredns": [f"-conf={directory}/Corefile"],
        "kubelet": [
            *(client, hostname, f"--node-ip={NODE_ADDRESS}"),
            f"--config={directory}/kubelet.yaml",
        ],
    }


@contextmanager
def _enter_network_namespace():
    """Move this thread, and the threads and processes that it starts, to a new namespace."""
    setup = f"""
        link set lo up
        link add cni0 address 02:00:00:00:00:01 type bridge
        address add {NODE_ADDRESS}/24 dev cni0
        link set cni0 up
        route add {SERVICE_CIDR} dev cni0
    """
    with Path("/proc/thread-self/ns/net").open() as original:
        os.unshare(os.CLONE_NEWNET)
        try:
            subprocess.run([find_program("ip"), "-batch", "-"], input=setup, text=True, check=True)
            # kube-proxy's rules must see traffic between two pods on the bridge.
            Path("/proc/sys/net/bridge/bridge-nf-call-iptables").write_text("1")
            yield
        finally:
            os.setns(original, os.CLONE_NEWNET)


@contextmanager
def _create_process_namespaces(directory):
    """Yield the prefix of a command that runs in new mount and PID namespaces."""
    find_program("catatonit")
    command = [find_program("unshare"), "--mount", "--pid", "--fork", "--mount-proc"]
    command += ["sh", _CONFIG_DIRECTORY / "init.sh", directory]
    with run_in_background(
        command, (directory / "initialized").exists, stdin=subprocess.PIPE
    ) as process:
        namespaces = f"/proc/{process.pid}/ns"
        # Closing the pipe stops PID 1, which exits after every other process in its namespace.
        try:
            yield [
                *(find_program("nsenter"), f"--mount={namespaces}/mnt"),
                f"--pid={namespaces}/pid_for_children",
            ]
        finally:
            process.communicate()


def _remove_containers(directory):
    """Remove the cgroups, images and snapshots that a stopped containerd leaves on the host."""
    root = Path("/sys/fs/cgroup")
    records = (directory / "var/lib/containerd/io.containerd.grpc.v1.cri").glob("*/*")
    container_ids = [record.name for record in records]
    for parent in [*root.glob("k8s.io"), *root.glob("*/k8s.io")]:
        # Another node may still have containers in `parent`, which then stays.
        for cgroup in [*(parent / container_id for container_id in container_ids), parent]:
            with suppress(OSError):
                cgroup.rmdir()
    shutil.rmtree(directory / "var/lib", ignore_errors=True)
