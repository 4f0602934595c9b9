"""Model bundles, and segmentation with them."""
