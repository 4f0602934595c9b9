"""A real Orthanc PACS with its DICOMweb plugin, on loopback."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.programs import find_free_port, find_program, is_url_ready, run_in_background

_PLUGIN = "/usr/share/orthanc/plugins/libOrthancDicomWeb.so"


@dataclass(frozen=True)
class Orthanc:
    rest_url: str

    @property
    def url(self):
        """The DICOMweb root."""
        return f"{self.rest_url}/dicom-web"

    def store_directory(self, directory):
        """Upload every file under `directory` through Orthanc's own REST API."""
        with httpx.Client(base_url=self.rest_url, trust_env=False) as client:
            for path in filter(Path.is_file, sorted(directory.rglob("*"))):
                client.post("/instances", content=path.read_bytes()).raise_for_status()

    def find_instances(self, **query):
        """Return the files of the instances that match `query`, as bytes."""
        with httpx.Client(base_url=self.rest_url, trust_env=False) as client:
            ids = client.post("/tools/find", json={"Level": "Instance", "Query": query}).json()
            return [client.get(f"/instances/{id}/file").content for id in ids]


@contextmanager
def run_orthanc(directory, password=None):
    """Yield an empty Orthanc whose database is in `directory`. Its user is `test`."""
    program, port = find_program("Orthanc", "/usr/sbin"), find_free_port()
    configuration = {
        "StorageDirectory": str(directory / "orthanc"),
        "IndexDirectory": str(directory / "orthanc"),
        "HttpPort": port,
        # Older versions ignore this option, and reject remote clients by the next one.
        "HttpBindAddresses": ["127.0.0.1"],
        "RemoteAccessAllowed": False,
        "DicomServerEnabled": False,
        "AuthenticationEnabled": bool(password),
        "RegisteredUsers": {"test": password or ""},
        "SyncStorageArea": False,
        "Plugins": [_PLUGIN],
        "DicomWeb": {"Enable": True, "Root": "/dicom-web/"},
    }
    directory.mkdir(parents=True, exist_ok=True)
    (path := directory / "orthanc.json").write_text(json.dumps(configuration))
    pacs = Orthanc(f"http://{f'test:{password}@' if password else ''}127.0.0.1:{port}")
    with run_in_background([program, path], lambda: is_url_ready(f"{pacs.url}/studies")):
        yield pacs
