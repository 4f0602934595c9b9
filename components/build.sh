#!/bin/sh
# Builds and pushes the images that the pipeline and k8s/ name, or only the given kinds:
#   components/build.sh [--no-push] REPOSITORY [pipeline] [gpu] [serving] [serving-gpu] [mlflow] [s3]
# CONTAINER_ENGINE selects docker or podman. BUILD_OPTIONS is appended to the build command.
set -eu
cd "$(dirname "$0")/.."
push=true
if [ "${1:-}" = --no-push ]; then
    push=false
    shift
fi
repository=${1:?give a repository, such as registry.example.org/lab/glioflow}
shift
[ $# -gt 0 ] || set -- pipeline gpu serving serving-gpu mlflow s3
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' pyproject.toml)
engine=${CONTAINER_ENGINE:-$(command -v docker || echo podman)}

build_image() {
    # shellcheck disable=SC2086 # BUILD_OPTIONS holds several arguments.
    "$engine" build ${BUILD_OPTIONS:-} --tag "$image" "$@"
}

for kind; do
    image=$repository:$version-$kind
    case $kind in
    pipeline)
        image=$repository:$version
        build_image --file components/Dockerfile --target pipeline .
        ;;
    gpu) build_image --file components/Dockerfile --target pipeline-gpu . ;;
    serving | serving-gpu) build_image --file components/Dockerfile --target "$kind" . ;;
    mlflow) build_image --file mlflow/Dockerfile mlflow ;;
    s3) build_image --file mlflow/s3.Dockerfile mlflow ;;
    *)
        echo "There is no image $kind: choose pipeline, gpu, serving, serving-gpu, mlflow or s3." >&2
        exit 2
        ;;
    esac
    if $push; then
        "$engine" push "$image"
    fi
done
