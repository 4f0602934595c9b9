#!/bin/bash
# Starts SeaweedFS with the buckets `glioflow` and `mlflow`. The image and the tests both run this file.
#
# Only the S3 API authenticates requests. The S3 gateway also opens a gRPC port, which can add
# identities, on the same address. So all of SeaweedFS binds to loopback, and socat forwards
# S3_HOST:S3_PORT to the S3 API alone.
set -eu
# SeaweedFS reads its one account from these variables, and allows anonymous access without them.
: "${AWS_ACCESS_KEY_ID:?}" "${AWS_SECRET_ACCESS_KEY:?}" "${S3_DATA_DIRECTORY:?}"

# The first of eight consecutive loopback ports.
master_port=${S3_INTERNAL_PORT:-9330}
filer_port=$((master_port + 4))
gateway_port=$((master_port + 6))

stop_children() {
    jobs -p | xargs --no-run-if-empty kill 2>/dev/null || true
    wait
}
trap stop_children EXIT
trap 'exit 0' INT TERM

mkdir -p "$S3_DATA_DIRECTORY"
# Each bucket has its own volume files. By default they are added seven at a time, up to eight in
# total; with these options one 1 GB file is added at a time, until the disk is full.
WEED_MASTER_VOLUME_GROWTH_COPY_1=1 weed -logtostderr=true server \
    -dir="$S3_DATA_DIRECTORY" -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    -master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=1024 \
    -master.port="$master_port" -master.port.grpc=$((master_port + 1)) \
    -volume.max=100000 -volume.minFreeSpace=1GiB -volume.preStopSeconds=0 \
    -volume.port=$((master_port + 2)) -volume.port.grpc=$((master_port + 3)) \
    -filer.port="$filer_port" -filer.port.grpc=$((filer_port + 1)) \
    -s3 -s3.port="$gateway_port" -s3.port.grpc=$((gateway_port + 1)) \
    -s3.port.iceberg=0 -s3.iam=false -s3.allowDeleteBucketNotEmpty=false &
server_pid=$!

until socat -u /dev/null "TCP:127.0.0.1:$gateway_port" 2>/dev/null; do
    kill -0 "$server_pid"
    sleep 0.2
done

run_weed_shell() {
    echo "$1" | weed -logtostderr=true shell \
        -master="127.0.0.1:$master_port.$((master_port + 1))" \
        -filer="127.0.0.1:$filer_port.$((filer_port + 1))"
}
for bucket in glioflow mlflow; do
    run_weed_shell s3.bucket.list | grep -qE "\s$bucket\s+size:" ||
        run_weed_shell "s3.bucket.create -name $bucket"
done

socat -b 262144 \
    "TCP-LISTEN:${S3_PORT:-9000},bind=${S3_HOST:-127.0.0.1},reuseaddr,fork,nodelay,backlog=128" \
    "TCP:127.0.0.1:$gateway_port,nodelay" &
# If either process exits, so does the container.
wait -n
