"""The console on loopback: on a thread of this process, or as the real command."""

import os
import threading
from contextlib import contextmanager

import httpx
from playwright.sync_api import expect

from glioflow.console.app import create_app
from glioflow.console.context import ConsoleContext
from glioflow.serving.access_control import create_listener, get_listener_url
from glioflow.serving.request_queue import RequestQueue
from glioflow.serving.server import create_uvicorn_server
from tests.support.programs import (
    GLIOFLOW,
    find_free_port,
    is_url_ready,
    list_processes,
    run_in_background,
    wait_until,
)

HTML = '<img src=x onerror="alert(1)">'
TOKEN = "sesame"


@contextmanager
def serve_in_thread(app):
    with create_listener("127.0.0.1", 0, None) as listener:
        server, url = create_uvicorn_server(app), get_listener_url(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def serve_console_in_thread(workspace, token=None, **options):
    context = ConsoleContext(workspace, RequestQueue(workspace.load_settings().serving), **options)
    return serve_in_thread(create_app(context, token))


def create_browser_client(url, token=None):
    """Return a client that sends a browser's Accept header, and `token` if given."""
    auth = token and ("anyone", token)
    options = {"trust_env": False, "timeout": 120, "follow_redirects": True}
    return httpx.Client(base_url=url, headers={"Accept": "text/html"}, auth=auth, **options)


def get_when_ready(client, path):
    """Return the page at `path` once it is no longer the waiting page."""
    return wait_until(lambda: (response := client.get(path)).status_code != 202 and response)


def wait_for_render(page):
    expect(page.locator(".picture:not([aria-busy], .stale) img[src^=blob]")).to_have_count(3)


@contextmanager
def run_console_command(workspace, *arguments, program=GLIOFLOW, **options):
    """Run `glioflow ui` with `TOKEN`, and yield its process and URL."""
    url = f"http://127.0.0.1:{(port := find_free_port())}"
    arguments_prefix = [
        *program,
        "ui",
        "--port",
        port,
        "--endpoint-port",
        0,
        "--workspace",
        workspace.directory,
    ]
    with run_in_background(
        [*arguments_prefix, *arguments],
        lambda: is_url_ready(f"{url}/healthz"),
        env=os.environ | {"GLIOFLOW_TOKEN": TOKEN},
        **options,
    ) as process:
        yield process, url


def list_child_groups(process):
    return {group for parent, group in list_processes() if parent == process.pid}


def has_running_process(groups):
    return any(group in groups for _, group in list_processes())
