#!/bin/sh
# Checks deploy/ with everything that runs without Docker or a cloud account. Run it with `make deploy-check`.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.tools
kuberay_version=v1.7.1
grafana_version=$(sed -n 's|.*image: grafana/grafana:||p' deploy/compose.yaml)
redis_packages="redis-server=6.2 redis-server=8.8 valkey-server=9.1"

if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null || ! command -v micromamba >/dev/null; then
  echo "make deploy-check needs Debian, root and micromamba." >&2
  exit 2
fi

install_conda_packages() {
  prefix=$tools/$1
  shift
  [ -d "$prefix/bin" ] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
}

# The network has only loopback, so the ports that deploy/ names are free and nothing can contact another host.
run_checks() {
  unshare --net --mount sh -ec 'ip link set lo up; exec "$@"' sh .venv/bin/pytest "$@"
}

if ! command -v buildah >/dev/null || ! command -v debootstrap >/dev/null; then
  echo "Installing with apt-get: buildah debootstrap"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends buildah debootstrap
fi
# Debian's Prometheus lacks Kubernetes service discovery.
install_conda_packages kubernetes kubernetes-server kubernetes-client etcd prometheus
npm install --prefix "$tools/grafana" --no-audit --no-fund --loglevel=error \
  "@grafana/schema@$grafana_version" ts-json-schema-generator
[ -d "$tools/kuberay" ] ||
  git -c advice.detachedHead=false clone --quiet --depth 1 --branch $kuberay_version \
    https://github.com/ray-project/kuberay "$tools/kuberay"
scripts/build_image.sh

run_checks tests/deploy/test_*.py tests/deploy/check_*.py tests/runs/test_object_storage.py
for package in $redis_packages; do
  echo "The transport on $package"
  install_conda_packages "$package" "$package"
  (PATH="$tools/$package/bin:$PATH" && run_checks tests/replay/test_redis_*.py tests/cluster/test_local_redis.py)
done
