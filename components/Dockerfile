# Build from the repository's root; components/build.sh builds every target.

FROM ghcr.io/astral-sh/uv:0.14.1 AS uv

FROM python:3.14-slim-bookworm AS build
COPY --from=uv /uv /usr/local/bin/uv
ENV UV_PYTHON_DOWNLOADS=never UV_LINK_MODE=copy
WORKDIR /build
COPY pyproject.toml uv.lock ./

# One lock file per image, so that its dependency layer is rebuilt only when its packages change.
FROM build AS locks
RUN --mount=type=cache,target=/root/.cache/uv \
    export_lock() { uv export --quiet --locked --no-header --no-emit-project "$@"; } \
    && export_lock --no-dev --group brain-extraction --output-file pylock.pipeline.toml \
    && export_lock --no-dev --group brain-extraction --extra gpu --output-file pylock.gpu.toml \
    && export_lock --only-group serving --output-file pylock.serving.toml \
    && export_lock --only-group serving-gpu --output-file pylock.serving-gpu.toml

# glioflow without its dependencies: the only layer that a source edit rebuilds.
FROM build AS project
COPY README.md LICENSE ./
COPY src src
RUN --mount=type=cache,target=/root/.cache/uv \
    uv venv /opt/glioflow && uv pip install --python /opt/glioflow --no-deps --refresh-package glioflow .

FROM python:3.14-slim-bookworm AS runtime
RUN python -m venv --without-pip /opt/glioflow
# With HOME and USER set, any user id works without an entry in /etc/passwd.
ENV PATH=/opt/glioflow/bin:$PATH HOME=/tmp USER=glioflow PYTHONUNBUFFERED=1
# These libraries report usage unless told otherwise, also when run without glioflow.
ENV DO_NOT_TRACK=true DVC_NO_ANALYTICS=1 GX_ANALYTICS_ENABLED=false \
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI="" ORT_DISABLE_TELEMETRY=1
WORKDIR /tmp
ENTRYPOINT ["glioflow"]

# glioflow:VERSION-serving, the endpoint alone. It needs GLIOFLOW_TOKEN.
FROM runtime AS serving
COPY --from=locks /build/pylock.serving.toml /opt/pylock.toml
RUN --mount=from=uv,source=/uv,target=/usr/local/bin/uv --mount=type=cache,target=/var/cache/uv \
    uv pip sync --cache-dir /var/cache/uv --link-mode copy --compile-bytecode /opt/pylock.toml
COPY --from=project /opt/glioflow /opt/glioflow
USER 10001:10001
ENV GLIOFLOW_LISTEN_HOST=0.0.0.0
EXPOSE 8080
CMD ["serve"]

# glioflow:VERSION-serving-gpu, the same with ONNX Runtime's CUDA build.
FROM runtime AS serving-gpu
COPY --from=locks /build/pylock.serving-gpu.toml /opt/pylock.toml
RUN --mount=from=uv,source=/uv,target=/usr/local/bin/uv --mount=type=cache,target=/var/cache/uv \
    uv pip sync --cache-dir /var/cache/uv --link-mode copy --compile-bytecode /opt/pylock.toml
COPY --from=project /opt/glioflow /opt/glioflow
USER 10001:10001
ENV GLIOFLOW_LISTEN_HOST=0.0.0.0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 8080
CMD ["serve"]

# glioflow:VERSION-gpu, for training. CUDA comes as wheels, and the driver from the node.
FROM runtime AS pipeline-gpu
COPY --from=locks /build/pylock.gpu.toml /opt/pylock.toml
RUN --mount=from=uv,source=/uv,target=/usr/local/bin/uv --mount=type=cache,target=/var/cache/uv \
    uv pip sync --cache-dir /var/cache/uv --link-mode copy --compile-bytecode /opt/pylock.toml
COPY --from=project /opt/glioflow /opt/glioflow
USER 10001:10001
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["--help"]

# glioflow:VERSION, for every other task and the console.
FROM runtime AS pipeline
COPY --from=locks /build/pylock.pipeline.toml /opt/pylock.toml
RUN --mount=from=uv,source=/uv,target=/usr/local/bin/uv --mount=type=cache,target=/var/cache/uv \
    uv pip sync --cache-dir /var/cache/uv --link-mode copy --compile-bytecode /opt/pylock.toml
COPY --from=project /opt/glioflow /opt/glioflow
USER 10001:10001
CMD ["--help"]
