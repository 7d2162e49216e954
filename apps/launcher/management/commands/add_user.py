import sys
from typing import Any

from django.core.management import CommandError, CommandParser
from django.db import transaction

from apps.accounts.links import set_password
from apps.accounts.members import DEFAULT_PROJECT, add_roles, create_user, find_user
from apps.accounts.models import Role
from apps.audit.log import SYSTEM
from apps.launcher.base_command import ServiceCommand
from apps.policy.new_projects import ensure_project


class Command(ServiceCommand):
    help = "Adds a person or service account to a project, or gives one more roles."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name")
        parser.add_argument("--role", action="append", required=True, choices=Role.values)
        parser.add_argument("--project", default=DEFAULT_PROJECT, help="made if it is new")
        kind = parser.add_mutually_exclusive_group()
        kind.add_argument("--password-stdin", action="store_true", help="read a password from standard input")
        kind.add_argument("--service", action="store_true", help="an application's account, which can't sign in")

    @transaction.atomic
    def handle(self, *, name: str, role: list[str], project: str, service: bool, **options: Any) -> None:
        target = ensure_project(project)
        if user := find_user(name):
            if service and not user.is_service:
                raise CommandError(f"{user.username} is a person, not a service account.")
            add_roles(user=user, project=target, roles=role, actor=SYSTEM)
        else:
            user = create_user(name=name, project=target, roles=role, actor=SYSTEM, is_service=service)
        if options["password_stdin"]:
            password = sys.stdin.readline().rstrip("\r\n")
            if not password or user.is_service:
                raise CommandError("The password is empty, or this is a service account, which has none.")
            set_password(user=user, password=password, actor=SYSTEM)
        self.stdout.write(f"{user.username} is now {', '.join(role)} in {target.slug}.")
