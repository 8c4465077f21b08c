# From the project's folder: docker build -f cluster/Dockerfile -t dxnv .
FROM python:3.12-slim
# rasterio's wheels need the system's libexpat, which the slim image lacks.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md /source/
COPY dxnv /source/dxnv
RUN pip install --no-cache-dir "/source[chem,cubes,geo,s3]" && useradd --uid 1000 --create-home dxnv
ENV NUMBA_CACHE_DIR=/tmp/numba
USER 1000
WORKDIR /data
