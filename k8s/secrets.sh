#!/bin/sh
# Makes the two secrets that k8s/ needs, with random values: k8s/secrets.sh NAMESPACE
# It never replaces one, since PostgreSQL keeps the password that it first started with.
# The one value that it updates is the fixed S3 access key `glioflow` of a MinIO installation.
set -eu
namespace=${1:?give the namespace}

generate_token() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }

# The values go in on standard input: other users can see a command line.
create_secret() {
    if [ -n "$(kubectl --namespace "$namespace" get secret "$1" --ignore-not-found -o name)" ]; then
        echo "secret/$1 kept"
    else
        kubectl --namespace "$namespace" create secret generic "$1" --from-env-file=/dev/stdin
    fi
}

create_secret glioflow <<END
AWS_ACCESS_KEY_ID=$(generate_token)
AWS_SECRET_ACCESS_KEY=$(generate_token)
AWS_DEFAULT_REGION=us-east-1
GLIOFLOW_TOKEN=$(generate_token)
END

create_secret glioflow-postgres <<END
password=$(generate_token)
END

# Without the service glioflow-s3, the access key belongs to an external S3 server.
access_key=$(kubectl --namespace "$namespace" get secret glioflow \
    -o 'jsonpath={.data.AWS_ACCESS_KEY_ID}' | base64 -d)
if [ "$access_key" = glioflow ] &&
    [ -n "$(kubectl --namespace "$namespace" get service glioflow-s3 --ignore-not-found -o name)" ]; then
    kubectl --namespace "$namespace" patch secret glioflow --patch-file=/dev/stdin <<END
{"stringData": {"AWS_ACCESS_KEY_ID": "$(generate_token)"}}
END
    echo "AWS_ACCESS_KEY_ID was replaced with a random value. Restart the pods that use it."
fi
