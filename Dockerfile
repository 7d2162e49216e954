# Any Debian 13 image whose python3 is 3.11 or later, with venv and pip.
ARG PYTHON_IMAGE=python:3.12-slim-trixie
FROM ${PYTHON_IMAGE}

# Sandboxes see this image's /usr, so add here whatever your agents need.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap curl git npm python3 ripgrep \
        tesseract-ocr tesseract-ocr-script-latn \
    && rm -rf /var/lib/apt/lists/*

COPY requirements/run.lock /tmp/run.lock
RUN python3 -m venv /opt/sandgate && /opt/sandgate/bin/pip install --no-cache-dir --no-deps --requirement /tmp/run.lock
# The extra `codex`. It is large, so it is not in run.lock, which every checkout installs.
COPY requirements/image.lock /tmp/image.lock
RUN /opt/sandgate/bin/pip install --no-cache-dir --no-deps --requirement /tmp/image.lock
COPY . /tmp/source
RUN /opt/sandgate/bin/pip install --no-cache-dir --no-deps --no-build-isolation /tmp/source && rm -r /tmp/source

# Not root: bubblewrap needs no privilege, and the container then needs no capability.
# A new volume takes its owner and mode from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 sandgate \
    && install --directory --owner sandgate --mode 0711 /data \
    && install --directory --owner sandgate --mode 0700 /run/sandgate /backups/data /backups/keys
USER sandgate
ENV PATH=/opt/sandgate/bin:$PATH SANDGATE_DATA_DIR=/data
VOLUME /data
EXPOSE 8000
CMD ["sandgate", "web", "--host", "0.0.0.0"]
