"""The commands and Python examples in the release's documentation.

The release and the current code each run every function, in a new copy of the snapshot that
`create_snapshot.py` describes. They use public interfaces only, and return plain data and arrays.
"""

import gzip
import json
from functools import partial
from pathlib import Path

import httpx
import nibabel
import numpy as np

import glioflow
from tests.release.command_line import (
    MODELS,
    read_json,
    run_command,
    run_data_steps,
    run_json_command,
)
from tests.support.programs import GLIOFLOW, find_free_port, is_url_ready, run_in_background

MODALITIES = ("t1", "t1ce", "t2", "flair")
CASE_ID = "Phantom_2_0000"
CASE_DIRECTORY = f"unseen/{CASE_ID}"
SCAN_PATHS = {name: Path(f"{CASE_DIRECTORY}/{CASE_ID}_{name}.nii.gz") for name in MODALITIES}


def read_volume(path):
    image = nibabel.load(path)
    return {"voxels": np.asarray(image.dataobj), "affine": image.affine}


def read_arrays():
    images = {name: nibabel.load(path) for name, path in SCAN_PATHS.items()}
    arrays = {name: image.get_fdata(dtype=np.float32) for name, image in images.items()}
    return arrays | {"affine": images["flair"].affine}


def list_workspace():
    commands = ["models list", "data versions", "runs", "schedule show"]
    commands += [f"models history {model}" for model in MODELS]
    return {command: run_json_command(command) for command in commands}


def check_data():
    SCAN_PATHS["t2"].unlink()
    return run_json_command("data check unseen", exit_codes=[1])


def write_samples():
    run_command("data sample samples --count 1 --seed 4")
    return {str(path): read_volume(path) for path in Path("samples").glob("*/*.nii.gz")}


def hash_data_in_new_workspace():
    for source in ("first", "second"):
        run_command(f"data add {source} --workspace new")
    return run_json_command("data versions --workspace new")


def pull_data():
    run_command("data pull --remote remote --workspace new")
    return run_json_command("data versions --workspace new")


def split_each_data_version():
    first, second = (version["id"] for version in run_json_command("data versions"))
    splits = {}
    for name, command in {
        "first": f"data use {first[:8]}",
        "second": f"data use {second}",
        "extended": "data add unseen",
    }.items():
        run_command(command)
        run_data_steps(f"splits/{name}")
        splits[name] = read_json(f"splits/{name}/split/split.json")
    return splits


def segment_case(options):
    run_command(f"segment {CASE_DIRECTORY} -o masks {options}")
    volumes = {path.name: read_volume(path) for path in Path("masks").glob("*.nii.gz")}
    assert len(volumes) == 1 + ("--explain" in options)
    for name, volume in volumes.items():
        assert np.ptp(volume["voxels"]) > 0, f"{name} is constant, so it cannot detect a change"
    return volumes


def score_masks():
    run_command("segment unseen -o masks")
    scores = glioflow.score("masks", "unseen")
    return {
        "command": run_json_command("score masks unseen"),
        "python": [
            scores.mean.dice["wt"],
            scores.overall.low.dice["wt"],
            scores.cases[0].hd95["et"],
        ],
    }


def segment_in_python(**options):
    case = glioflow.load_case(CASE_DIRECTORY)
    mask = glioflow.Segmenter.load("unet", **options).segment(case)
    mask.save("mask.nii.gz")
    return {
        "mask": read_volume("mask.nii.gz"),
        "volumes_ml": mask.volumes_ml(),
        "dice": glioflow.score(mask, case.truth).mean.dice,
    }


def predict_with_pyfunc():
    import mlflow

    # A write to the registry also updates its absolute paths to those of the copy.
    run_command("models promote unet 1 --force --reason Example")
    mlflow.set_tracking_uri(f"sqlite:///{Path.cwd()}/workspace/mlflow.db")
    try:
        return {
            model: mlflow.pyfunc.load_model(f"models:/{model}@champion").predict(
                read_arrays(), params={"labels": "brats2021", "synthetic": True}
            )
            for model in MODELS
        }
    finally:
        mlflow.set_tracking_uri(None)


def post_scans(client, **fields):
    files = {name: (path.name, path.read_bytes()) for name, path in SCAN_PATHS.items()}
    response = client.post("/segment", files=files, data=fields).raise_for_status()
    image = nibabel.Nifti1Image.from_bytes(gzip.decompress(response.content))
    headers = {
        name: response.headers[f"Glioflow-{name}"] for name in ("Model", "Version", "Labels")
    }
    volumes_ml = json.loads(response.headers["Glioflow-Volumes-Ml"])
    return headers | {"volumes_ml": volumes_ml, "voxels": np.asarray(image.dataobj)}


def post_tensors(client):
    inputs = [
        {"name": name, "shape": array.shape, "datatype": "FP64", "data": array.ravel().tolist()}
        for name, array in read_arrays().items()
    ]
    request = {"inputs": inputs, "parameters": {"synthetic": True}}
    body = client.post("/v2/models/unet/infer", json=request).raise_for_status().json()
    return body | {"outputs": [one | {"data": np.array(one["data"])} for one in body["outputs"]]}


def serve_champions():
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    with (
        run_in_background(
            [*GLIOFLOW, "serve", "--host", "127.0.0.1", "--port", port],
            lambda: all(is_url_ready(f"{url}/v2/models/{model}/ready") for model in MODELS),
        ),
        httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
    ):
        return {
            "metadata": client.get("/v2/models/unet").raise_for_status().json(),
            "champions": {model: post_scans(client, model=model) for model in MODELS},
            "version": post_scans(client, version="1", labels="brats2023"),
            "tensors": post_tensors(client),
        }


def compare_and_promote():
    return {
        command: run_json_command(command, exit_codes=[0, 1])
        for command in (
            "models compare unet 1",
            "models compare unet 2 --against 1 --plot comparison.png",
            "models compare slice-cnn",
            "models promote unet 1",
            "models promote unet 1 --force --reason Example",
            "models history unet",
        )
    }


def roll_back_champion():
    entry = run_json_command("models rollback unet --reason Example")
    assert (entry["before"], entry["after"]) == (2, 1)
    return {"entry": entry, "versions": run_json_command("models list"), "mask": segment_case("")}


def export_bundle():
    run_command("models export unet/1 -o exported")
    manifest = read_json("exported/bundle.json")
    # Unlike the release, an export has a placeholder for each patient ID.
    for key in ("train_patients", "validation_patients"):
        manifest["lineage"][key] = len(manifest["lineage"][key])
    return {
        "manifest": manifest,
        "mask": segment_case("--model exported --workspace new"),
    }


def change_schedule():
    schedules = {}
    for action in ("pause", "resume", "set '30 1 * * sun' first --timezone UTC", "remove"):
        run_command(f"schedule {action}")
        schedules[action] = run_json_command("schedule show")
    return schedules


def collect_garbage():
    run_command("gc --dry-run")
    run_command("gc --keep-runs 1")
    return {"lists": list_workspace(), "mask": segment_case("--model unet/1")}


EXAMPLES = {
    function.__name__: function
    for function in (
        list_workspace,
        check_data,
        write_samples,
        hash_data_in_new_workspace,
        pull_data,
        split_each_data_version,
        score_masks,
        segment_in_python,
        predict_with_pyfunc,
        serve_champions,
        compare_and_promote,
        roll_back_champion,
        export_bundle,
        change_schedule,
        collect_garbage,
    )
} | {
    "segment_in_python_accurate": partial(segment_in_python, accurate=True),
    "segment_accurate": partial(segment_case, "--accurate --labels brats2023"),
    "segment_exported_bundle": partial(segment_case, "--model bundles/unet --workspace new"),
    **{f"explain_{model}": partial(segment_case, f"--model {model} --explain") for model in MODELS},
}
