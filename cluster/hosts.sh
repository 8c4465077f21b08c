#!/bin/sh
# A cluster on plain hosts. Set DASK_CONFIG to the folder from credentials.sh on each of them.
#
#   cluster/hosts.sh scheduler [dask's options]
#   cluster/hosts.sh workers tls://SCHEDULER:8786 [dask's options]
#
# Both listen on loopback, unless LISTEN is this host's address on a private network.
set -eu
[ -f "${DASK_CONFIG:-}/key.pem" ] || { echo "Run credentials.sh, and set DASK_CONFIG." >&2; exit 2; }
role=${1:-}
[ $# -gt 0 ] && shift
set -- --protocol tls --host "${LISTEN:-127.0.0.1}" --no-dashboard --dashboard-address 127.0.0.1:0 "$@"

case $role in
    scheduler) exec dask scheduler --port 8786 "$@" ;;
    workers) exec dask worker --nworkers "$(getconf _NPROCESSORS_ONLN)" --nthreads 1 "$@" ;;
    *) echo "Usage: $0 scheduler | workers ADDRESS" >&2; exit 2 ;;
esac
