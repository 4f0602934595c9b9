"""Measurements and checks: pure functions of voxels."""
