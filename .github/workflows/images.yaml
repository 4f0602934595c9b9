name: images

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  cluster:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Free disk space for the images
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
      - uses: astral-sh/setup-uv@v6
      - uses: mamba-org/setup-micromamba@v2
      - name: Run the pipeline in containers, and the services on a node
        env:
          GLIOFLOW_TEST_PULL: "1"
        run: sudo -E env "PATH=$PATH" .ci/cluster

  image:
    needs: cluster
    permissions:
      contents: read
      packages: write
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      matrix:
        kind: [pipeline, gpu, serving, serving-gpu, mlflow, s3]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Make room for CUDA
        if: endsWith(matrix.kind, 'gpu')
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ secrets.GITHUB_TOKEN }}
      - name: Build and push
        env:
          KIND: ${{ matrix.kind }}
        run: components/build.sh "ghcr.io/${GITHUB_REPOSITORY,,}" "$KIND"
