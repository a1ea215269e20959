#!/bin/sh
# Builds deploy/Dockerfile as localhost/dinoherd:cuda, as root, without a Docker engine or an image registry.
# The base stands in for python:3.14-slim: the same Debian release, with conda-forge's Python.
set -eu
cd "$(dirname "$0")/.."
base_image=localhost/dinoherd-base

if ! buildah inspect --type image $base_image >/dev/null 2>&1; then
  container=$(buildah from scratch)
  trap 'buildah rm "$container" >/dev/null' EXIT
  root=$(buildah mount "$container")
  debootstrap --variant=minbase --include=ca-certificates,netbase,tzdata trixie "$root"
  micromamba create --quiet --yes --prefix "$root/opt/python" --relocate-prefix /opt/python --always-copy \
    --channel conda-forge "python=$(cat .python-version)" pip
  # The build trusts the certificate authorities that this machine does.
  cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/host.crt"
  buildah config --env PATH=/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    --env SSL_CERT_FILE=/etc/ssl/host.crt --env PIP_CERT=/etc/ssl/host.crt "$container"
  buildah commit --quiet "$container" $base_image
fi

buildah bud --pull-never --isolation chroot --layers --from $base_image --build-arg TORCH=cuda \
  --ignorefile deploy/Dockerfile.dockerignore --file deploy/Dockerfile --tag localhost/dinoherd:cuda .
