"""Cases, voxel geometry, label schemes and image file formats."""
