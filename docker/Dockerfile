# From the repository's root:  docker build -f docker/Dockerfile --build-arg VARIANT=cuda -t scorefield:cuda .
# Any Debian or Ubuntu with Python 3.11 or later serves as the base. PyTorch's wheels bring the CUDA libraries.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# cpu or cuda. It also becomes the default device, so the CUDA image never falls back to the CPU.
ARG VARIANT=cpu

# Triton builds its launchers with a C compiler.
# A container that is given another uid runs in group 0, which can therefore write to /data.
# Versions follow the base's release, which drops old ones.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv \
    && if [ "$VARIANT" = cuda ]; then apt-get install --yes --no-install-recommends gcc libc6-dev python3-dev; fi \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/scorefield \
    && useradd --uid 10001 --create-home scorefield \
    && install --directory --owner scorefield --group 0 --mode 775 /data
ENV PATH=/opt/scorefield/bin:$PATH

ARG CPU_TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt /src/
# The constraints pin the versions.
# hadolint ignore=DL3013
RUN case "$VARIANT" in \
        cpu) pip install --no-cache-dir --constraint /src/constraints.txt --no-deps --index-url "$CPU_TORCH_INDEX" torch ;; \
        cuda) pip install --no-cache-dir --constraint /src/constraints.txt torch ;; \
        *) echo "VARIANT must be cpu or cuda" >&2; exit 1 ;; \
    esac

COPY pyproject.toml README.md LICENSE /src/
COPY core /src/core
COPY service /src/service
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src

ENV SCOREFIELD_DATA_DIR=/data \
    SCOREFIELD_DEVICE=$VARIANT \
    MPLCONFIGDIR=/tmp/matplotlib \
    NUMBA_CACHE_DIR=/tmp/numba \
    TRITON_CACHE_DIR=/tmp/triton \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/readyz', trust_env=False).raise_for_status()"]
ENTRYPOINT ["scorefield"]
CMD ["serve", "--host", "0.0.0.0"]
