"""dcm2niix, deepbet and SimpleITK chained by hand. `raw_speed.py` runs it in its own environment.

python benchmarks/raw_peer.py STUDY_DIRECTORY OUTPUT_DIRECTORY MODALITY=SERIES_NUMBER...
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import SimpleITK as sitk
from deepbet import run_bet


def register_image(fixed: sitk.Image, moving: sitk.Image) -> sitk.Transform:
    """Register with the settings of SimpleITK's introduction to registration."""
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(numberOfHistogramBins=50)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(0.01, seed=1)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsGradientDescent(learningRate=1, numberOfIterations=100)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([2, 1, 0])
    method.SetInitialTransform(
        sitk.CenteredTransformInitializer(
            fixed, moving, sitk.Euler3DTransform(), sitk.CenteredTransformInitializerFilter.GEOMETRY
        )
    )
    return method.Execute(fixed, moving)


def main() -> None:
    study_directory, output_directory, *assignments = sys.argv[1:]
    Path(output_directory).mkdir(parents=True)
    with tempfile.TemporaryDirectory() as directory:
        dcm2niix = Path(sys.executable).with_name("dcm2niix")
        subprocess.run([dcm2niix, "-f", "%s", "-o", directory, study_directory], check=True)
        paths = {
            modality: f"{directory}/{number}.nii"
            for modality, number in (assignment.split("=") for assignment in assignments)
        }
        run_bet([paths["t1ce"]], mask_paths=[f"{directory}/mask.nii"], no_gpu=True)
        fixed = sitk.ReadImage(paths["t1ce"], sitk.sitkFloat32)
        mask = sitk.ReadImage(f"{directory}/mask.nii", sitk.sitkFloat32)
        mask.CopyInformation(fixed)
        for modality, path in paths.items():
            image = fixed
            if modality != "t1ce":
                moving = sitk.ReadImage(path, sitk.sitkFloat32)
                image = sitk.Resample(moving, fixed, register_image(fixed, moving))
            sitk.WriteImage(image * mask, f"{output_directory}/case_{modality}.nii")


if __name__ == "__main__":
    main()
