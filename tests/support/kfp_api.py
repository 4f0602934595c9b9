"""A fake of Kubeflow Pipelines' API server, which cannot be installed without a cluster."""

import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlsplit

import jsonschema

from tests.support.backend_rules import find_unknown_fields, list_tasks, load_documents

TOKEN = "a-token"
_ROOT = "/apis/v2beta1/"
_NOUNS = {"recurringruns": "recurring_run", "versions": "pipeline_version"}


@dataclass
class Request:
    method: str
    path: str
    query: dict
    body: dict | None = None
    files: dict | None = None


class ApiError(Exception):
    """An error response. Its arguments are the HTTP status and the message."""


def list_argo_nodes(spec):
    """Return the display names of the Argo nodes that a run of the pipeline has."""
    names = ["glioflow-x7k2p", "root-driver", "root"]
    for task in list_tasks(spec):
        name = task["componentRef"]["name"].removeprefix("comp-")
        if "parameterIterator" in task:
            names += [name, "iteration-driver", "iteration-iterations(0:0)", "iteration-item"]
        elif "dag" in spec["components"][task["componentRef"]["name"]]:
            names += [f"{name}-driver", name]
        else:
            name = task["taskInfo"]["name"]
            names += [
                f"{name}-driver",
                name,
                "executor",
                *["executor(0)"] * ("retryPolicy" in task),
            ]
    return [*names, "exit-handler-1.onExit"]


class FakeKfpApi:
    """Stores the resources that it is sent. Each GET of a run returns the next of `states`."""

    def __init__(self):
        self.requests, self.resources, self.ids = [], defaultdict(dict), count()
        self.states = ["RUNNING", "SUCCEEDED"]
        self.allowed_accounts = []  # ALLOWEDSERVICEACCOUNTS
        self.usable_accounts = []  # Those on which the caller has the verb `use`.

    def list_resources(self, kind):
        return list(self.resources[kind].values())

    def handle_request(self, request):
        self.requests.append(request)
        path, _, verb = request.path.removeprefix(_ROOT).partition(":")
        kind, *rest = path.split("/")
        if kind == "healthz":
            return {"multi_user": False}
        if request.files:
            kind = "pipelines" if rest == ["upload"] else "versions"
            spec, platform = load_documents(request.files["uploadfile"])
            if violations := find_unknown_fields(spec, platform):
                raise ApiError(400, f"Invalid pipeline spec: unknown field: {violations[0]}")
            return self._add_resource(
                kind, {"display_name": request.query["name"], "pipeline_spec": spec}
            )
        if request.body and kind in ("runs", "recurringruns") and not rest:
            self._validate_job(request.body)
        if rest[1:] == ["versions"]:
            kind, rest = "versions", []
        if not rest:
            return (
                self._add_resource(kind, request.body)
                if request.body
                else self._filter_resources(kind, request)
            )
        resource = self.resources[kind][rest[0]]
        if request.method == "DELETE":
            del self.resources[kind][rest[0]]
        elif verb == "terminate":
            self.states = ["CANCELED"]
        elif verb:
            resource["status"] = f"{verb.upper()}D"
        else:
            state = self.states.pop(0) if len(self.states) > 1 else self.states[0]
            tasks = [
                {"task_id": str(index), "display_name": name, "state": state}
                for index, name in enumerate(list_argo_nodes(self._get_spec(resource)))
            ]
            return resource | {"state": state, "run_details": {"task_details": tasks}}
        return {}

    def _get_spec(self, job):
        version_id = job["pipeline_version_reference"]["pipeline_version_id"]
        return self.resources["versions"][version_id]["pipeline_spec"]

    def _validate_job(self, job):
        declared = self._get_spec(job)["root"]["inputDefinitions"]["parameters"]
        if unknown := job["runtime_config"]["parameters"].keys() - declared.keys():
            raise ApiError(400, f"The pipeline has no parameters {sorted(unknown)}")
        if (account := job.get("service_account")) in (None, "", "default-editor"):
            return
        if account not in self.allowed_accounts:
            raise ApiError(400, f'service account "{account}" is not allowed')
        if account not in self.usable_accounts:
            attributes = f"Verb:use,Resource:serviceaccounts,Name:{account}"
            raise ApiError(403, f"The user is not authorized (request: {attributes})")

    def _add_resource(self, kind, fields):
        resource_id = f"id{next(self.ids)}"
        self.resources[kind][resource_id] = fields | {
            f"{_NOUNS.get(kind, kind[:-1])}_id": resource_id
        }
        if kind == "recurringruns":
            self.resources[kind][resource_id]["status"] = "ENABLED"
        return self.resources[kind][resource_id]

    def _filter_resources(self, kind, request):
        (predicate,) = json.loads(request.query["filter"])["predicates"]
        name = predicate.get("string_value") or predicate["stringValue"]
        matches = [item for item in self.list_resources(kind) if item["display_name"] == name]
        key = {"recurringruns": "recurringRuns", "versions": "pipeline_versions"}.get(kind, kind)
        return {key: matches} if matches else {}


@contextmanager
def serve_kfp_api():
    api = FakeKfpApi()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            request = Request(self.command, url.path, dict(parse_qsl(url.query)))
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if (kind := self.headers.get("Content-Type", "")).startswith("multipart"):
                form = BytesParser().parsebytes(f"Content-Type: {kind}\n\n".encode() + content)
                request.files = {
                    part.get_param("name", header="content-disposition"): part.get_payload()
                    for part in form.get_payload()
                }
            elif content:
                request.body = json.loads(content)
            try:
                if self.headers.get("Authorization") != f"Bearer {TOKEN}":
                    raise ApiError(401, "Unauthenticated")
                status, body = 200, api.handle_request(request)
            except ApiError as error:
                status, body = error.args[0], {"message": error.args[1]}
            payload = json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

        do_POST = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        api.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield api
        finally:
            server.shutdown()


def validate_request(request, swagger):
    """Raise unless `swagger` has the request's operation and declares its parameters."""
    method = request.method.lower()
    operation, *_ = (
        operations[method]
        for path, operations in swagger["paths"].items()
        if method in operations and re.fullmatch(re.sub("{.*?}", "[^/:]+", path), request.path)
    )
    values_by_location = {
        "query": request.query,
        "formData": request.files or {},
        "body": {
            item["name"]: request.body
            for item in operation.get("parameters", [])
            if "schema" in item
        },
    }
    definitions = {
        name: {"additionalProperties": "properties" not in schema} | schema
        for name, schema in swagger["definitions"].items()
    }
    for location, values in values_by_location.items():
        declared = {
            item["name"]: item for item in operation.get("parameters", []) if item["in"] == location
        }
        required = {name for name, item in declared.items() if item.get("required")}
        assert required <= set(values) <= set(declared), request
        for name, value in values.items():
            if location == "body":
                schema = declared[name]["schema"] | {"definitions": definitions}
                jsonschema.Draft4Validator(schema).validate(value)
            elif declared[name]["type"] == "integer":
                assert value.isdigit(), request
