#!/bin/sh
# Makes a cluster's TLS key, and the dask configuration that requires it, in a new folder.
# Whoever can read that folder can run code on the cluster.
#
#   cluster/credentials.sh FOLDER [PATH_ON_THE_CLUSTER]
set -eu
umask 077
mkdir "${1:?Name a new folder.}"
there=${2:-$(cd "$1" && pwd)}

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 \
    -subj /CN=dxnv -keyout "$1/key.pem" -out "$1/cert.pem" 2>/dev/null

cat > "$1/dask.yaml" <<YAML
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: "$there/cert.pem"
      scheduler: &pair {cert: "$there/cert.pem", key: "$there/key.pem"}
      worker: *pair
      client: *pair
  worker:
    profile: {enabled: false}
  nanny:
    pre-spawn-environ:
      MALLOC_TRIM_THRESHOLD_: 134217728
      MALLOC_MMAP_THRESHOLD_: 33554432
      MALLOC_ARENA_MAX: 1
YAML
echo "export DASK_CONFIG=$there"
