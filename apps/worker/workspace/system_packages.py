"""The command that installs system packages, with whichever package manager an image has."""

import shlex

INSTALL_SYSTEM = "Install system packages"
SCRIPT = """\
if command -v apt-get >/dev/null; then
  set -- -qq -o "Acquire::https::CAInfo=$SSL_CERT_FILE" -o Dpkg::Use-Pty=0
  apt-get "$@" update && DEBIAN_FRONTEND=noninteractive apt-get "$@" install --no-install-recommends -- {names} &&
  apt-get clean && rm -rf /var/lib/apt/lists/*
elif command -v apk >/dev/null; then apk add --no-cache -- {names}
else echo "The image has neither apt-get nor apk."; exit 1
fi"""


def install_script(packages: list[str]) -> str:
    return SCRIPT.format(names=shlex.join(packages))
