"""Train MONAI's SegResNet for a fixed time and write its masks. `accuracy.py` runs this.

The network and its augmentation are those of MONAI's BraTS bundle. Its patches of 224×224×144 and
rate of 1e-4 would allow a few dozen steps, so this takes patches of 64³, two in three of them on
tumour, a higher rate, and bfloat16 where the CPU has it.
"""

import json
import math
import os
import sys
import time
from pathlib import Path

import monai
import numpy as np
import torch
from monai import transforms
from systems import build_segresnet, regions_to_brats_labels

PATCH_SHAPE, BATCH_SIZE, LEARNING_RATE = (64, 64, 64), 2, 1e-3
BFLOAT16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()

load = transforms.LoadImage(ensure_channel_first=True)
normalise = transforms.NormalizeIntensity(nonzero=True, channel_wise=True)
KEYS = ("image", "label")
read_labelled = transforms.Compose(
    [
        transforms.LoadImaged(KEYS, ensure_channel_first=True),
        transforms.ConvertToMultiChannelBasedOnBratsClassesd("label"),
        transforms.Orientationd(KEYS, "RAS"),
        transforms.CropForegroundd(KEYS, "image", lambda x: x != 0, k_divisible=8),
        transforms.NormalizeIntensityd("image", nonzero=True, channel_wise=True),
        transforms.FgBgToIndicesd("label", image_key="image", image_threshold=0),
        transforms.ToTensord(KEYS, track_meta=False),
    ]
)
augment = transforms.Compose(
    [
        transforms.RandCropByPosNegLabeld(
            KEYS,
            "label",
            PATCH_SHAPE,
            pos=2,
            fg_indices_key="label_fg_indices",
            bg_indices_key="label_bg_indices",
        ),
        *(transforms.RandFlipd(KEYS, 0.5, axis) for axis in range(3)),
        transforms.RandScaleIntensityd("image", 0.1, prob=1.0),
        transforms.RandShiftIntensityd("image", 0.1, prob=1.0),
    ]
)


def train_network(network: torch.nn.Module, cases: list[dict], minutes: float) -> int:
    """Train for `minutes` of CPU time on all cores, so that other load costs the peer nothing."""
    optimizer = torch.optim.AdamW(
        network.parameters(), LEARNING_RATE, weight_decay=1e-5, fused=True
    )
    dice = monai.losses.DiceLoss(sigmoid=True, squared_pred=True, batch=True)
    budget, started = minutes * 60 * len(os.sched_getaffinity(0)), time.process_time()
    rng, steps = np.random.default_rng(0), 0
    while (progress := (time.process_time() - started) / budget) < 1:
        rate = LEARNING_RATE * min(0.1 + progress * 30, (1 + math.cos(math.pi * progress)) / 2)
        optimizer.param_groups[0]["lr"] = rate
        patches = [augment(cases[n])[0] for n in rng.integers(len(cases), size=BATCH_SIZE)]
        image, label = (torch.stack([patch[key] for patch in patches]).float() for key in KEYS)
        with torch.autocast("cpu", enabled=BFLOAT16):
            logits = network(image)
        logits = logits.float()
        loss = dice(logits, label) + torch.binary_cross_entropy_with_logits(logits, label).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if (steps := steps + 1) % 100 == 0:
            print(f"SegResNet: step {steps}, {progress:.0%}, loss {loss.item():.3f}", flush=True)
    return steps


def main() -> None:
    job, output_directory = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
    monai.utils.set_determinism(0)
    network = build_segresnet()
    cases, validation = (
        list(map(read_labelled, job[subset])) for subset in ("train", "validation")
    )
    monai.data.set_track_meta(False)
    steps = train_network(network, cases, job["minutes"])
    monai.data.set_track_meta(True)
    network.eval()

    def predict_regions(inferer: monai.inferers.Inferer, image: torch.Tensor) -> torch.Tensor:
        with torch.no_grad(), torch.autocast("cpu", enabled=BFLOAT16):
            return (inferer(image[None], network)[0] > 0) & (image != 0).any(0)

    def compute_validation_dice(inferer: monai.inferers.Inferer) -> float:
        pairs = (
            (predict_regions(inferer, case["image"])[None], case["label"][None])
            for case in validation
        )
        scores = [monai.metrics.compute_dice(*pair, ignore_empty=False) for pair in pairs]
        return torch.cat(scores).mean().item()

    # Group normalisation makes the output depend on the window, so the peer gets the better one.
    windows = monai.inferers.SlidingWindowInferer(PATCH_SHAPE, 2, overlap=0.25, mode="gaussian")
    inferer = max((monai.inferers.SimpleInferer(), windows), key=compute_validation_dice)
    prepare = transforms.Compose(
        [transforms.Orientation("RAS"), transforms.CropForeground(lambda x: x != 0, k_divisible=8)]
    )
    writer = monai.data.NibabelWriter("uint8")
    for target, scans in job["segment"].items():
        image = prepare(load(scans))
        labels = regions_to_brats_labels(predict_regions(inferer, normalise(image).as_tensor()))
        mask = prepare.inverse(monai.data.MetaTensor(labels[None]).copy_meta_from(image))
        writer.set_data_array(mask)
        writer.set_metadata({"affine": mask.affine}, resample=False)
        (output_directory / target).parent.mkdir(parents=True, exist_ok=True)
        writer.write(output_directory / target)
    description = f"{steps} steps of {BATCH_SIZE}×64³, {type(inferer).__name__}"
    (output_directory / "result.json").write_text(json.dumps({"about": description}))


if __name__ == "__main__":
    main()
