#!/bin/sh
# Installs what the cluster's tests need beyond Debian into DIR/bin, from conda-forge.
set -eu

folder=${1:?usage: install-cluster-tools.sh DIR}
PATH=$folder/bin:$PATH

missing=
for program in weed helm kube-apiserver kubectl; do
    command -v "$program" >/dev/null || missing="$missing $program"
done
[ -n "$missing" ] || exit 0

if ! command -v micromamba >/dev/null; then
    echo "Install micromamba, or put these on PATH yourself:$missing" >&2
    exit 1
fi
micromamba create -q -y -p "$folder" -c conda-forge \
    seaweedfs kubernetes-helm kubernetes-server kubernetes-client
