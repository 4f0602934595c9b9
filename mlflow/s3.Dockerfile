# conda-forge's builds, which the tests use too.
FROM mambaorg/micromamba:2
RUN micromamba install --yes --name base --channel conda-forge seaweedfs=4.18 socat \
    && micromamba clean --all --force-pkgs-dirs --yes
USER root
RUN install -d -o 10001 -g 10001 /data
COPY start-s3.sh /start-s3.sh
USER 10001:10001
# Inside the container only: whoever runs it decides where the port is published.
ENV S3_HOST=0.0.0.0 S3_DATA_DIRECTORY=/data/seaweedfs HOME=/tmp PATH=/opt/conda/bin:$PATH
EXPOSE 9000
ENTRYPOINT ["bash", "/start-s3.sh"]
