"""`glioflow ui`."""

from typing import Annotated, Any

import typer

from glioflow.cli.options import WorkspaceOption, open_workspace
from glioflow.memory_limit import reduce_memory_overhead

app = typer.Typer()


def _create_port_option(help: str) -> Any:
    return typer.Option(min=0, max=65535, metavar="N", help=help)


@app.command("ui")
def open_console(
    port: Annotated[int, _create_port_option("The console's port.")] = 8050,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs $GLIOFLOW_TOKEN.")
    ] = "127.0.0.1",
    endpoint_port: Annotated[int, _create_port_option("The endpoint's, on loopback.")] = 8080,
    mlflow_port: Annotated[
        int, _create_port_option("That of MLflow's UI, on loopback; 0 is any free one.")
    ] = 0,
    on: Annotated[
        str | None, typer.Option(metavar="URL", help="The Kubeflow address that the forms offer.")
    ] = None,
    console_only: Annotated[
        bool, typer.Option("--console-only", help="Start no endpoint and no MLflow UI.")
    ] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Open the web console, with the endpoint, the schedule and MLflow's UI."""
    reduce_memory_overhead()
    from glioflow.console.server import serve_console

    serve_console(
        open_workspace(workspace),
        host,
        port,
        endpoint_port=endpoint_port,
        mlflow_port=mlflow_port,
        kubeflow_url=on,
        console_only=console_only,
    )
