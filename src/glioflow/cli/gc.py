"""`glioflow gc`."""

from typing import Annotated

import typer

from glioflow.cli.options import WorkspaceOption, open_workspace

app = typer.Typer()


@app.command("gc")
def free_disk_space(
    keep_runs: Annotated[int, typer.Option(min=0, help="How many recent runs to retain.")] = 5,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Also delete checkpoints and unregistered models.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Remove nothing; only count.")] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Free disk space. Data versions and registered models always stay."""
    from glioflow.orchestration.garbage_collection import collect_garbage

    freed = collect_garbage(open_workspace(workspace), keep_runs, unfinished, dry_run)
    for category in freed:
        print(f"{category.count:6} {category.label}, {category.size_bytes / 1e6:,.1f} MB")
    size = sum(category.size_bytes for category in freed) / 1e6
    print(f"{'Would free' if dry_run else 'Freed'} {size:,.1f} MB on this machine.")
