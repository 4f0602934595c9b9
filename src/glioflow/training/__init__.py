"""The training loop, with its sampling, checkpoints, devices and calibration."""
