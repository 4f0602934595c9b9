"""Train nnU-Net's 3d_fullres on a GPU and write its masks. `gpu.py` runs this.

It uses nnU-Net's own plan, the regions of its BraTS conversion, and one augmentation worker per
core. Like `unet`, it segments without test-time flips.
"""

import json
import os
import sys
import time
from pathlib import Path

import nibabel
import numpy as np
from systems import NNUNET_DATASET, write_nnunet_dataset

CPU_COUNT = len(os.sched_getaffinity(0))
BRATS_LABELS = np.array([0, 2, 1, 4], np.uint8)
"""Indexed by nnU-Net's label."""


def relabel_mask(path: Path, table: np.ndarray) -> nibabel.Nifti1Image:
    image = nibabel.load(path)
    return nibabel.Nifti1Image(table[np.asarray(image.dataobj, np.uint8)], image.affine)


def preprocess_dataset(job: dict, work_directory: Path) -> None:
    cases, table = job["train"] + job["validation"], np.zeros(5, np.uint8)
    table[BRATS_LABELS] = range(4)
    masks = (relabel_mask(case["label"], table) for case in cases)
    write_nnunet_dataset([case["image"] for case in cases], masks, work_directory)
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning

    planning.extract_fingerprint_dataset(1, num_processes=CPU_COUNT, verbose=False)
    planning.plan_experiment_dataset(1)
    planning.preprocess_dataset(1, configurations=["3d_fullres"], num_processes=[CPU_COUNT])
    names, count = [f"case{index}" for index in range(len(cases))], len(job["train"])
    splits = [{"train": names[:count], "val": names[count:]}]
    (work_directory / "preprocessed" / NNUNET_DATASET / "splits_final.json").write_text(
        json.dumps(splits)
    )


def train_network(epochs: int) -> str:
    """Train as `nnUNetv2_train` does, without its final validation. Return the model directory."""
    import torch
    from nnunetv2.run.run_training import get_trainer_from_args

    torch.set_num_threads(1)
    torch.set_num_interop_threads(1)
    torch.backends.cudnn.benchmark = True
    trainer = get_trainer_from_args("1", "3d_fullres", 0)
    trainer.num_epochs = epochs
    trainer.run_training()
    return trainer.output_folder_base


def segment_cases(model: str, cases: dict[str, list[str]], output_directory: Path) -> None:
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    os.environ["nnUNet_compile"] = "false"  # noqa: SIM112
    predictor = nnUNetPredictor(use_mirroring=False, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(model, [0])
    targets = [output_directory / name for name in cases]
    for target in targets:
        target.parent.mkdir(parents=True, exist_ok=True)
    stems = [str(target).removesuffix(".nii.gz") for target in targets]
    predictor.predict_from_files(list(cases.values()), stems)
    for target in targets:
        nibabel.save(relabel_mask(target, BRATS_LABELS), target)


def main() -> None:
    job, output_directory = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
    os.environ |= {
        "nnUNet_n_proc_DA": str(CPU_COUNT),
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
    }
    started = time.monotonic()
    preprocess_dataset(job, output_directory / "work")
    preprocessed_at = time.monotonic()
    model = train_network(job["epochs"])
    description = (
        f"{time.monotonic() - started:.0f} s, "
        f"of which {preprocessed_at - started:.0f} to preprocess"
    )
    print(description, flush=True)
    segment_cases(model, job["segment"], output_directory)
    (output_directory / "result.json").write_text(json.dumps({"about": description}))


if __name__ == "__main__":
    main()
