"""The `sandgate` command."""

import os
import sys
from importlib.metadata import version

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line

from config import verify

USAGE = """\
Usage: sandgate COMMAND [--help]

  up             run everything in the foreground
  web            run only the web process, on the servers in DATABASE_URL and REDIS_URL
  worker         run only a worker, on this machine or another
  beat           run only the sweeps, beside the web process
  worker_token   print the token that workers on other machines need
  backup         back up the database and its keys, into two folders
  restore        restore a backup into an empty data folder
  stop_all       stop every run and refuse new ones, or lift that
  audit_verify   check the audit log, also against checkpoints that you kept
  verify         check an audit export, a receipt or an evidence bundle, offline
  doctor         try the services and a real sandbox, and name each fix
  check_backend  run five checks on a backend, and keep the report
  build_guest    build the microVM's guest from Debian's packages
  add_user       add a person or service account to a project
  add_token      print a new API token
  login_link     print a one-time link that sets a password and signs in
  reset_second_factor
                 remove the second factor of a person who has lost it
  import_policy  read Codex's config.toml and .rules files into a project's policy
  add_folder     let a project's runs use the folders under one of this machine's
  add_toolchain  give a project's sandboxes a toolchain from outside /usr

Django's commands work too; `sandgate help --commands` lists them all."""


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in ([], ["help"], ["--help"], ["-h"]):
        print(USAGE)
    elif arguments in (["version"], ["--version"]):
        print(f"sandgate {version('sandgate')}")
    elif arguments[0] == "verify":
        verify.main(arguments[1:])
    else:
        _run_django_command()


def _run_django_command() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "config.settings"
    try:
        import config.settings  # noqa: F401  (Django would hide this error behind "Unknown command")

        execute_from_command_line(sys.argv)
    except ImproperlyConfigured as error:
        sys.exit(f"sandgate: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
