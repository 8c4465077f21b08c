# A cluster on one Docker host. It publishes no port, and its network has no way out; for S3, remove
# `internal`. DATA is the host's folder of data and pipelines, which user 1000 must be able to write.
#
#   export DATA=/srv/data
#   docker compose -f cluster/compose.yaml up --detach --scale worker=4
#   docker compose -f cluster/compose.yaml run --rm dxnv submit pipeline.toml
name: dxnv

x-node: &node
  build: {context: .., dockerfile: cluster/Dockerfile}
  init: true
  volumes: ["${DATA:?Set DATA to the folder of your data}:/data"]
  environment:
    DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_ENDPOINT_URL:

services:
  scheduler:
    <<: *node
    command: dask scheduler --no-dashboard --dashboard-address 127.0.0.1:0
  worker:
    <<: *node
    command: dask worker --nthreads 1 --memory-limit 2GB --no-dashboard --dashboard-address 127.0.0.1:0
    depends_on: [scheduler]
    restart: on-failure
  dxnv:
    <<: *node
    entrypoint: [dxnv]
    profiles: [client]

networks:
  default: {internal: true}
