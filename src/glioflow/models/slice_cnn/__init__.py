"""The slice classifier whose gradient maps give the mask."""
