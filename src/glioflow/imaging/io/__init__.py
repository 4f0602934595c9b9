"""Reading and writing image file formats."""
