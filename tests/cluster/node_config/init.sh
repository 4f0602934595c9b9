#!/bin/sh
# PID 1 of the node's mount and PID namespaces: init.sh DIRECTORY
# When it exits, the kernel kills every process of the node and drops every mount.
set -eu

# The node's programs write under these paths, which must not be the host's.
for path in /var/lib /var/log; do
    mkdir -p "$1$path"
    mount --bind "$1$path" "$path"
done
mount -t tmpfs tmpfs /run

# The kubelet sets kernel parameters that no namespace isolates. It gets private copies of those,
# and no write access to the others.
for path in /proc/sys/vm /proc/sys/kernel /sys/module; do
    mount --bind -o ro "$path" "$path"
done
for parameter in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    copy=$(mktemp -p /run)
    cat "/proc/sys/$parameter" >"$copy"
    mount --bind "$copy" "/proc/sys/$parameter"
done
mount --make-rshared /

touch "$1/initialized"
# Standard input is a pipe from the test process, so the node cannot outlive that process.
exec catatonit -- cat
