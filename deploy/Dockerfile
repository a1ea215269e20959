# One image for head and workers. Build it in the project root:
#   docker build -f deploy/Dockerfile -t dinoherd:cpu .
#   docker build -f deploy/Dockerfile -t dinoherd:cuda --build-arg TORCH=cuda .
FROM python:3.14-slim

# ssh and rsync are for Ray's launcher on AWS.
# Chromium's sandbox needs user namespaces, which a container's default profile forbids: the container is the sandbox.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends chromium redis-server openssh-client rsync \
    && rm -rf /var/lib/apt/lists/* \
    && echo 'export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox"' > /etc/chromium.d/container

# `cuda` is PyPI's torch, which includes the CUDA libraries, so only the driver comes from the host.
# Any other value selects one of PyTorch's own indexes, such as `cpu`.
ARG TORCH=cpu
WORKDIR /opt/dinoherd
COPY pyproject.toml constraints.txt LICENSE ./
RUN pip install --no-cache-dir uv \
    && if [ "$TORCH" != cuda ]; then export UV_TORCH_BACKEND="$TORCH"; fi \
    && uv pip install --system --no-cache --compile-bytecode --constraints constraints.txt \
       --requirements pyproject.toml --extra cluster --extra storage --extra studies --extra viewing
COPY README.md ./
COPY dinoherd dinoherd
RUN uv pip install --system --no-cache --compile-bytecode --no-deps .

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# Without ray_bootstrap_config.yaml, a head node probes the metadata endpoints of three cloud providers.
RUN mkdir dinoherd-runs .ray && echo '{}' > ray_bootstrap_config.yaml
ENV HOME=/home/ray RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=""
# GKE mounts the driver under /usr/local/nvidia. NVIDIA_VISIBLE_DEVICES is left to the platform: set here, it would
# expose a node's GPUs to pods that did not request one.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["dinoherd", "doctor"]
