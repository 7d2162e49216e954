FROM python:3.12-slim-trixie

# Sandboxes see this image's /usr, so add here whatever your agents need.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap curl git npm python3 \
    && rm -rf /var/lib/apt/lists/*

COPY requirements/run.lock /tmp/run.lock
RUN python -m venv /opt/sandgate && /opt/sandgate/bin/pip install --no-cache-dir --no-deps --requirement /tmp/run.lock
COPY . /tmp/source
RUN /opt/sandgate/bin/pip install --no-cache-dir --no-deps --no-build-isolation /tmp/source && rm -r /tmp/source

# Not root: bubblewrap needs no privilege, and the container then needs no capability.
RUN useradd --create-home sandgate && install --directory --owner sandgate --mode 0711 /data
USER sandgate
ENV PATH=/opt/sandgate/bin:$PATH SANDGATE_DATA_DIR=/data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
CMD ["sandgate", "up", "--host", "0.0.0.0"]
