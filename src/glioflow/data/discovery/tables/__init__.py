"""CSV tables: manifests of paths, and the name mapping tables of BraTS."""
