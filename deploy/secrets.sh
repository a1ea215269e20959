#!/bin/sh
# Writes deploy/.env with new random secrets, unless it exists. Compose reads it, and so can a shell or kubectl.
set -eu
file="$(dirname "$0")/.env"
[ -e "$file" ] && exit
umask 077
for name in RAY_AUTH_TOKEN DINOHERD_REDIS_PASSWORD GRAFANA_PASSWORD; do
  echo "$name=$(openssl rand -hex 32)"
done > "$file"
