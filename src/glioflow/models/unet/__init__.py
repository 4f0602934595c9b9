"""The 3D U-Net, which is the default model."""
