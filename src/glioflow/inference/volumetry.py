"""The region volumes that the interfaces report for a mask."""

from collections.abc import Iterable, Mapping

from glioflow.imaging.mask import Mask

type RegionVolumes = Mapping[str, float | None]
"""Millilitres by region. None marks a region that was not assessed, which is not 0 mL."""


def measure_regions(mask: Mask, regions: Iterable[str]) -> RegionVolumes:
    volumes_ml = mask.volumes_ml()
    return {
        region: None if region in mask.unassessed_regions else volumes_ml[region]
        for region in regions
    }


def format_volume(volume_ml: float | None) -> str:
    return "not assessed" if volume_ml is None else f"{volume_ml:.1f} mL"
