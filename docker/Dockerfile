# One image for every part: the SuperLink, its front, a site and `fu`.
# From the repository's root: docker build -f docker/Dockerfile -t fu-flower:cpu .

# Debian or Ubuntu, with Python 3.11 or 3.12. If it has nginx and curl, apt is not called.
ARG BASE=python:3.11.13-slim-bookworm

# The next stage copies this list alone, so no other change to pyproject.toml installs it again.
FROM $BASE AS requirements
COPY pyproject.toml /
RUN python3 -c 'import tomllib; own = tomllib.load(open("/pyproject.toml", "rb")); \
print(*own["build-system"]["requires"], *own["project"]["dependencies"], sep="\n")' >/requirements.txt

FROM $BASE

# cpu or cuda. PyTorch's wheels bring the CUDA libraries, so the host needs only a driver.
ARG FLAVOUR=cpu
# pip's options for another source of wheels than PyPI, such as --index-url=URL.
ARG WHEELS=
# The same for PyTorch. By default it is WHEELS, or without that PyTorch's index of CPU builds.
ARG TORCH_WHEELS=

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
ENV PATH=/opt/fu/bin:$PATH

RUN { command -v curl && command -v nginx; } || { \
      apt-get update \
      && apt-get install --yes --no-install-recommends curl nginx-light \
      && rm -rf /var/lib/apt/lists/*; }

WORKDIR /usr/src/fu-flower
COPY constraints.txt ./
COPY --from=requirements /requirements.txt ./
RUN case "$FLAVOUR" in \
      cpu) default=--index-url=https://download.pytorch.org/whl/cpu ;; \
      cuda) default= ;; \
      *) echo "FLAVOUR is cpu or cuda, not $FLAVOUR" >&2; exit 1 ;; \
    esac \
    && python3 -m venv /opt/fu \
    && pip install --constraint constraints.txt --no-deps \
         ${TORCH_WHEELS:-${WHEELS:-$default}} torch torchvision \
    && pip install --constraint constraints.txt $WHEELS --requirement requirements.txt

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home fu \
    && mkdir /srv/fu && cd /srv/fu \
    && mkdir federation results site-1 site-2 site-3 \
    && chown -R fu:fu /srv/fu

COPY pyproject.toml README.md ./
COPY fu_flower fu_flower
COPY strategies strategies
COPY clients clients
RUN pip install --no-index --no-deps --no-build-isolation .
COPY docker/demo-setup docker/demo /opt/fu/bin/

WORKDIR /srv/fu
USER 10001
CMD ["fu", "--help"]
