"""`glioflow serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from glioflow.cli.options import WorkspaceOption, open_workspace
from glioflow.memory_limit import reduce_memory_overhead

app = typer.Typer()


def _create_option(variable: str, metavar: str, help: str) -> Any:
    return typer.Option(envvar=f"GLIOFLOW_{variable}", metavar=metavar, help=help)


# Not GLIOFLOW_PORT: Kubernetes sets that to a URL in a namespace with a Service called glioflow.
@app.command("serve")
def serve_models(
    port: Annotated[
        int, typer.Option(envvar="GLIOFLOW_LISTEN_PORT", min=0, max=65535, metavar="N")
    ] = 8080,
    host: Annotated[
        str, _create_option("LISTEN_HOST", "ADDRESS", "Any but loopback needs $GLIOFLOW_TOKEN.")
    ] = "127.0.0.1",
    model: Annotated[
        str | None,
        _create_option("MODEL", "M", "Serve only this: unet, unet/3 or a bundle's path."),
    ] = None,
    tracking_uri: Annotated[
        str | None,
        _create_option("TRACKING_URI", "URI", "The registry, in place of the workspace's."),
    ] = None,
    state_uri: Annotated[
        str | None, _create_option("STATE_URI", "URI", "The state, in place of the workspace's.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            envvar="GLIOFLOW_SERVE_SET",
            metavar="KEY=VALUE",
            help="A setting, such as serving.queue=8.",
        ),
    ] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Serve each model's champion over HTTP, and follow promotions and rollbacks."""
    reduce_memory_overhead()
    from glioflow.config.parsing import parse_assignments, resolve_relative_paths
    from glioflow.config.schema import Settings
    from glioflow.serving import server

    is_bundle = model is not None and (Path(model).expanduser() / "bundle.json").is_file()
    uris = {"tracking_uri": tracking_uri, "state_uri": state_uri}
    choices = parse_assignments(assignments or []) | {k: v for k, v in uris.items() if v}
    if workspace is None and (is_bundle or all(uris.values())):
        settings = Settings.from_dict(resolve_relative_paths(choices, Path.cwd()))
    else:
        settings = open_workspace(workspace).load_settings(overrides=choices)
    repository = server.create_repository(model, settings.tracking, settings.state)
    server.run_server(repository, settings.serving, host, port)
