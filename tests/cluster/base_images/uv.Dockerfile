# A substitute for ghcr.io/astral-sh/uv. The build context is the executable's directory.
FROM scratch
COPY uv /uv
