#!/bin/sh
# Installs only what is missing or out of date, so it needs no package index once everything is installed.
# Usage: setup.sh [run|dev|bench]. "dev" adds the test and lint tools; "bench" adds the benchmark baselines.
# To force a reinstall, delete .venv/.installed or node_modules/.installed.
set -eu
cd "$(dirname "$0")/.."
profile=${1:-run}

has_command() { command -v "$1" >/dev/null 2>&1; }

packages=""
add_package() { packages="$packages $1"; }

if [ "$(uname)" = Darwin ]; then
  has_command redis-server || add_package redis
  has_command uv || add_package uv
  if [ -n "$packages" ]; then
    has_command brew || { echo "Install Homebrew from https://brew.sh, then run this again." >&2; exit 2; }
    echo "Installing with Homebrew:$packages"
    brew install $packages
  fi
else
  has_command redis-server || add_package redis-server
  has_command uv || [ -x .tools/bin/uv ] || python3 -c "import ensurepip" 2>/dev/null || add_package python3-venv
  # Ubuntu's Chromium is a snap, which cannot be automated. There and on macOS, Chrome for Testing is downloaded below.
  if grep -q '^ID=debian' /etc/os-release; then
    has_command chromium || add_package chromium
    # Only the Selenium baseline in benchmarks/dino_speed.py uses the driver.
    [ "$profile" != bench ] || has_command chromedriver || add_package chromium-driver
  fi
  if [ "$profile" = dev ]; then
    has_command strace || add_package strace
    has_command openssl || add_package openssl
    has_command ip || add_package iproute2
    has_command promtool || add_package prometheus
  fi
  if [ -n "$packages" ]; then
    has_command apt-get || { echo "Install these with your package manager, then run this again:$packages" >&2; exit 2; }
    echo "Installing with apt-get, as root:$packages"
    case $packages in *redis-server*)
      echo "The redis-server package also enables a service on localhost:6379, which dinoherd never uses." ;;
    esac
    case $packages in *prometheus*)
      echo "The prometheus package enables a service on port 9090 of every interface. No test uses it, so it is disabled."
    esac
    sudo_prefix=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo_prefix apt-get update -qq
    $sudo_prefix env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends $packages
    case $packages in *prometheus*) $sudo_prefix systemctl disable --now prometheus 2>/dev/null || true ;; esac
  fi
fi

PATH="$PATH:$PWD/.tools/bin"
if ! has_command uv; then
  echo "Installing uv into .tools"
  python3 -m venv .tools
  .tools/bin/pip install --quiet uv
fi

# A successful install writes a checksum of its inputs to DIRECTORY/.installed, and is skipped while that still matches.
# The checksum includes the project path, because an editable install and a venv's scripts contain absolute paths.
compute_checksum() { { pwd -P; cat "$@"; } | cksum; }
is_installed() { grep -qsxF "$2" "$1/.installed"; }

# uv uses an installed Python of the version in .python-version, and downloads one only if there is none.
ensure_venv() {
  python_version=$(cat .python-version)
  "$1/bin/python" --version 2>/dev/null | grep -q "^Python $python_version\." ||
    uv venv --quiet --clear --python "$python_version" "$1"
}

install_python_packages() {
  venv=$1
  shift
  rm -f "$venv/.installed"
  echo "Installing the Python packages in $venv"
  # Compiling bytecode now keeps torch and Ray from slowing down the first run.
  uv pip install --quiet --compile-bytecode --python "$venv" "$@"
}

project=".[cluster,export,storage,studies,viewing]"
checksum=$(compute_checksum pyproject.toml constraints.txt)
ensure_venv .venv
if [ "$profile" = run ]; then
  if ! is_installed .venv "run $checksum"; then
    install_python_packages .venv --constraints constraints.txt --editable "$project"
    echo "run $checksum" > .venv/.installed
  fi
elif ! is_installed .venv "dev $checksum"; then
  install_python_packages .venv --constraints constraints.txt --editable "$project" --group dev
  printf '%s\n' "run $checksum" "dev $checksum" > .venv/.installed
fi
.venv/bin/python -m dinoherd.envs.browser.binaries

if [ "$profile" = dev ]; then
  has_command npm || { echo "The lint needs Node.js 26 and npm: install them from https://nodejs.org" >&2; exit 2; }
  checksum=$(compute_checksum package.json)
  if ! is_installed node_modules "$checksum"; then
    rm -f node_modules/.installed
    npm install --no-audit --no-fund --loglevel=error
    echo "$checksum" > node_modules/.installed
  fi
  # SeaweedFS is the S3 server of the object storage tests. Without micromamba, they are skipped.
  if has_command micromamba && [ ! -d .tools/seaweedfs ]; then
    micromamba create --quiet --yes --prefix "$PWD/.tools/seaweedfs" --channel conda-forge seaweedfs
  fi
  # Compose is needed only to validate deploy/compose.yaml. Without Docker or micromamba, that test is skipped.
  if ! docker compose version >/dev/null 2>&1 && has_command micromamba && [ ! -d .tools/compose ]; then
    micromamba create --quiet --yes --prefix "$PWD/.tools/compose" --channel conda-forge docker-compose
  fi
fi

if [ "$profile" = bench ]; then
  checksum=$(compute_checksum benchmarks/peers/requirements.txt)
  ensure_venv benchmarks/.venv
  if ! is_installed benchmarks/.venv "$checksum"; then
    install_python_packages benchmarks/.venv --requirements benchmarks/peers/requirements.txt
    echo "$checksum" > benchmarks/.venv/.installed
  fi
fi
