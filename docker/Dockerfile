# One image for every part: the SuperLink, its front, a site and `fu`.
# From the repository's root: docker build -f docker/Dockerfile -t fu-flower:cpu .
FROM python:3.11.13-slim-bookworm

# cpu or cuda. PyTorch's wheels bring the CUDA libraries, so the host needs only a driver.
ARG FLAVOUR=cpu

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1

RUN apt-get update \
    && apt-get install --yes --no-install-recommends 'curl=7.88.*' 'nginx-light=1.22.*' \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /usr/src/fu-flower
COPY constraints.txt ./
RUN case "$FLAVOUR" in \
      cpu) pip install --constraint constraints.txt --no-deps \
             --index-url https://download.pytorch.org/whl/cpu torch torchvision ;; \
      cuda) pip install --constraint constraints.txt torch torchvision ;; \
      *) echo "FLAVOUR is cpu or cuda, not $FLAVOUR" >&2; exit 1 ;; \
    esac

COPY pyproject.toml README.md ./
COPY fu_flower fu_flower
COPY strategies strategies
COPY clients clients
RUN pip install --constraint constraints.txt .

# A new volume takes its owner from the folder that it is mounted on.
WORKDIR /srv/fu
RUN useradd --uid 10001 --create-home fu \
    && mkdir federation results site-1 site-2 site-3 \
    && chown -R fu:fu /srv/fu
USER 10001

CMD ["fu", "--help"]
