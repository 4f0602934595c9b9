"""`glioflow models`: the registry."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from glioflow.cli.options import JsonOption, WorkspaceOption, open_workspace
from glioflow.text_table import format_table

if TYPE_CHECKING:
    from glioflow.registry.catalog import ModelVersion

app = typer.Typer(help="List, compare, promote, roll back and export models.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="A model, such as unet.")]
ChallengerArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="A model, such as unet, or a version: unet/3.")
]
VersionArgument = Annotated[
    int | None, typer.Argument(metavar="[VERSION]", min=1, help="Default: the newest.")
]
ReasonOption = Annotated[
    str, typer.Option(metavar="TEXT", help="The reason, recorded in the history.")
]


@app.command("list")
def print_versions(as_json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """Show every version, with its aliases and its Dice when it was registered."""
    from glioflow.registry.catalog import list_versions

    model_versions = list_versions(open_workspace(workspace).tracking)
    if as_json:
        rows = [
            {
                "name": version.name,
                "version": version.version,
                "aliases": version.aliases,
                "created": version.created.isoformat(),
                "synthetic": version.synthetic,
                "data_version": version.tags.get("data_version"),
                "dice": version.dice,
            }
            for version in model_versions
        ]
        print(json.dumps(rows, indent=1))
    elif model_versions:
        header = ["version", "aliases", "Dice WT", "TC", "ET", "data", "registered (UTC)"]
        print(format_table([header, *map(_format_row, model_versions)]))
    else:
        print("No model is registered yet. Train one with `glioflow run`.")


@app.command("compare")
def compare_versions(
    name: ChallengerArgument,
    version: VersionArgument = None,
    against: Annotated[
        int | None, typer.Option(metavar="VERSION", min=1, help="Default: the champion.")
    ] = None,
    holdout: Annotated[
        bool, typer.Option("--holdout", help="Use the hold-out patients, whom no gate sees.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Also write a plot.")
    ] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show the gate's comparison of a version, per patient, without changing the registry."""
    from glioflow.promotion import comparison
    from glioflow.promotion.comparison_plot import plot_comparison as render_plot
    from glioflow.registry.resolution import find_challenger
    from glioflow.storage.atomic import write_bytes

    opened_workspace = open_workspace(workspace)
    challenger = find_challenger(opened_workspace.tracking, name, version)
    result = comparison.compare_versions(
        opened_workspace.tracking,
        challenger.name,
        challenger.version,
        comparison.EvaluationCohort.load_current(opened_workspace.state),
        opened_workspace.load_settings().gate,
        against=against,
        holdout=holdout,
    )
    if plot:
        write_bytes(plot, render_plot(result))
    if as_json:
        print(result.model_dump_json(indent=1))
        return
    header = ["patient", "site", str(challenger), result.paired_scores.reference_name, "difference"]
    earlier_pairs = result.paired_scores.earlier_pairs
    rows = [
        [
            pair.patient + " (earlier)" * (index >= len(result.paired_scores.pairs)),
            pair.site or "",
            *(f"{dice:.3f}" for dice in pair.means),
            f"{pair.difference:+.3f}",
        ]
        for index, pair in enumerate([*result.sorted_pairs, *earlier_pairs])
    ]
    print(format_table([header, *rows]))
    print(f"\n{result.message}")


@app.command("promote")
def promote_version(
    name: ChallengerArgument,
    version: VersionArgument = None,
    force: Annotated[bool, typer.Option("--force", help="Skip the gate; needs --reason.")] = False,
    reason: ReasonOption = "",
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Make a version the champion if it passes the gate, and exit with 1 if it does not."""
    from glioflow.promotion import actions
    from glioflow.promotion.comparison import EvaluationCohort
    from glioflow.registry.resolution import find_challenger

    opened_workspace = open_workspace(workspace)
    challenger = find_challenger(opened_workspace.tracking, name, version)
    version_arguments = opened_workspace.tracking, challenger.name, challenger.version
    if force:
        decision = actions.force_promotion(*version_arguments, reason, opened_workspace.state)
    else:
        patients, gate = (
            EvaluationCohort.load_current(opened_workspace.state),
            opened_workspace.load_settings().gate,
        )
        decision = actions.promote_version(
            *version_arguments, patients, gate, is_manual=True, reason=reason
        )
    print(decision.model_dump_json(indent=1) if as_json else decision)
    raise typer.Exit(int(decision.champion != challenger.version))


@app.command("rollback")
def roll_back_champion(
    name: NameArgument,
    reason: ReasonOption = "",
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Restore the previous champion. No run will promote the present one again."""
    from glioflow.promotion import actions

    opened_workspace = open_workspace(workspace)
    entry = actions.roll_back_champion(
        opened_workspace.tracking, name, reason, opened_workspace.state
    )
    print(entry.model_dump_json(indent=1) if as_json else entry.message)


@app.command("history")
def show_history(
    name: NameArgument, as_json: JsonOption = False, workspace: WorkspaceOption = None
) -> None:
    """Show every decision on a model, oldest first."""
    from glioflow.promotion.audit_log import read_audit_log

    entries = read_audit_log(open_workspace(workspace).tracking, name)
    if as_json:
        print(json.dumps([entry.model_dump(mode="json") for entry in entries], indent=1))
    else:
        print("\n".join(map(str, entries)) or f"Nothing has been decided about {name} yet.")


@app.command("export")
def export_version(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="unet (its champion) or unet/3.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="A new directory.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Write a bundle that `segment --model DIR` and `serve` use with no registry."""
    from glioflow.promotion import export

    opened_workspace = open_workspace(workspace)
    version = export.export_version(model, out, opened_workspace.tracking, opened_workspace.state)
    print(f"Wrote {version} to {out}.")


def _format_row(version: ModelVersion) -> list[str]:
    dice = version.dice
    return [
        str(version),
        ", ".join(version.aliases),
        *(f"{dice[region]:.3f}" if region in dice else "-" for region in ("wt", "tc", "et")),
        "synthetic" if version.synthetic else version.tags.get("data_version", "")[:12],
        f"{version.created:%Y-%m-%d %H:%M}",
    ]
