# A substitute for mambaorg/micromamba. The build context is the executable's directory.
FROM localhost/debian:bookworm
COPY micromamba /bin/micromamba
ENV MAMBA_USER=mambauser MAMBA_ROOT_PREFIX=/opt/conda MAMBA_EXE=/bin/micromamba
RUN useradd --create-home --uid 57439 mambauser && install -d -m 777 /opt/conda /opt/conda/conda-meta
USER mambauser
WORKDIR /tmp
