"""Each system's inference, from four scans to a mask file. `compare.py` runs this per system."""

import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

NNUNET_DATASET = "Dataset001_BraTS"

Scans = list[str]
System = tuple[Callable[[Scans], object], str]
"""A function that segments a case, and the system's description."""


def load_glioflow(cases: list[Scans], output_directory: Path) -> System:
    import glioflow

    segmenter = glioflow.Segmenter.load("unet")
    # Link only the scans, which is all the peers read: `load_case` would also read the mask.
    for scan in (Path(scan) for scans in cases for scan in scans):
        (output_directory / scan.parent.name).mkdir(exist_ok=True)
        (output_directory / scan.parent.name / scan.name).symlink_to(scan)

    def segment_case(scans: Scans) -> None:
        case = glioflow.load_case(output_directory / Path(scans[0]).parent.name)
        segmenter.segment(case).save(output_directory / "mask.nii.gz")

    return segment_case, f"{glioflow.__version__}, unet"


def build_segresnet() -> Any:
    from monai.networks.nets import SegResNet

    return SegResNet(
        blocks_down=(1, 2, 2, 4),
        blocks_up=(1, 1, 1),
        init_filters=16,
        in_channels=4,
        out_channels=3,
    )


def regions_to_brats_labels(regions: Any) -> Any:
    """Convert the three `regions`, in MONAI's order, to BraTS labels."""
    import torch

    core, whole_tumour, enhancing = regions
    labels = torch.where(enhancing, 4, torch.where(core, 1, torch.where(whole_tumour, 2, 0)))
    return labels.to(torch.uint8)


def load_segresnet(cases: list[Scans], output_directory: Path, cropped: bool = False) -> System:
    """Use the settings of MONAI's BraTS bundle. `cropped` replaces its window with a brain crop."""
    import monai
    import torch
    from monai import transforms

    network = build_segresnet().eval()
    load = transforms.LoadImage(ensure_channel_first=True)
    crop = transforms.CropForeground(lambda x: x != 0, k_divisible=8)
    normalise = transforms.NormalizeIntensity(nonzero=True, channel_wise=True)
    window = monai.inferers.SlidingWindowInferer((240, 240, 160), sw_batch_size=1, overlap=0.5)
    save = transforms.SaveImage(
        str(output_directory), output_dtype="uint8", resample=False, print_log=False
    )

    def segment_case(scans: Scans) -> None:
        image = normalise(crop(load(scans)) if cropped else load(scans))
        with torch.no_grad():
            logits = (network(image[None]) if cropped else window(image[None], network))[0]
        labels = regions_to_brats_labels((logits > 0).as_tensor())
        mask = monai.data.MetaTensor(labels[None]).copy_meta_from(image)
        save(crop.inverse(mask) if cropped else mask)

    return segment_case, f"MONAI {monai.__version__}, {_format_parameter_count(network)}"


def load_nnunet(cases: list[Scans], output_directory: Path) -> System:
    """Use the 3d_fullres configuration that nnU-Net plans for `cases`."""
    from importlib.metadata import version

    import nibabel

    # Planning needs labels, but not correct ones.
    images = (nibabel.load(scans[0]) for scans in cases)
    brain_masks = (
        nibabel.Nifti1Image((x.get_fdata() != 0).astype("uint8"), x.affine) for x in images
    )
    dataset = write_nnunet_dataset(cases, brain_masks, output_directory)
    import torch
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
    from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    planning.extract_fingerprint_dataset(1, num_processes=1, verbose=False)
    plans = PlansManager(planning.plan_experiment_dataset(1)[0])
    plan = plans.get_configuration("3d_fullres")
    network = get_network_from_plans(
        plan.network_arch_class_name,
        plan.network_arch_init_kwargs,
        plan.network_arch_init_kwargs_req_import,
        input_channels=4,
        output_channels=len(dataset["regions_class_order"]),
        deep_supervision=False,
    )
    predictor = nnUNetPredictor(
        use_mirroring=False,
        perform_everything_on_device=False,
        device=torch.device("cpu"),
        allow_tqdm=False,
    )
    predictor.manual_initialization(
        network, plans, plan, [network.state_dict()], dataset, "nnUNetTrainer", None
    )

    def segment_case(scans: Scans) -> None:
        image, properties = plans.image_reader_writer_class().read_images(scans)
        predictor.predict_single_npy_array(image, properties, None, str(output_directory / "mask"))

    tile = "×".join(map(str, plan.patch_size))
    return (
        segment_case,
        f"{version('nnunetv2')}, {_format_parameter_count(network)}, tiles of {tile}",
    )


def write_nnunet_dataset(cases: list[Scans], masks: Iterable[Any], work_directory: Path) -> dict:
    """Write `cases` and `masks` in nnU-Net's layout, and set its environment variables."""
    for name in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{name}"] = str(work_directory / name)
    directory = work_directory / "raw" / NNUNET_DATASET
    shutil.rmtree(directory, ignore_errors=True)
    for part in ("imagesTr", "labelsTr"):
        (directory / part).mkdir(parents=True)
    for index, (scans, mask) in enumerate(zip(cases, masks, strict=True)):
        for channel, scan in enumerate(scans):
            (directory / f"imagesTr/case{index}_{channel:04}.nii.gz").symlink_to(scan)
        mask.to_filename(directory / f"labelsTr/case{index}.nii.gz")
    dataset = {
        "channel_names": dict(enumerate(("T1", "T1ce", "T2", "FLAIR"))),
        "labels": {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "enhancing": [3]},
        "regions_class_order": [1, 2, 3],
        "numTraining": len(cases),
        "file_ending": ".nii.gz",
    }
    (directory / "dataset.json").write_text(json.dumps(dataset))
    return dataset


def _format_parameter_count(network: object) -> str:
    return f"{sum(weights.numel() for weights in network.parameters()) / 1e6:.1f} M weights"


SYSTEMS = {
    "glioflow": load_glioflow,
    "segresnet": load_segresnet,
    "segresnet-cropped": partial(load_segresnet, cropped=True),
    "nnunet": load_nnunet,
}


def main() -> None:
    cases, output_directory = json.loads(sys.argv[2]), Path(sys.argv[3])
    segment_case, description = SYSTEMS[sys.argv[1]](cases, output_directory)
    seconds = []
    for scans in cases:
        started = time.perf_counter()
        segment_case(scans)
        seconds.append(time.perf_counter() - started)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10
    result = {"description": description, "seconds": seconds[1:], "peak_mib": peak}
    (output_directory / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
