from typing import Any

from django.core.management import CommandError, CommandParser

from apps.accounts.access import access_of
from apps.accounts.members import DEFAULT_PROJECT
from apps.accounts.tokens import issue_token
from apps.audit.log import SYSTEM
from apps.launcher.base_command import ServiceCommand
from apps.policy.versions import current_policy


class Command(ServiceCommand):
    help = "Prints a new API token for a person or service account."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name")
        parser.add_argument("--project", help="by default the user's only project, or else 'default'")
        parser.add_argument("--days", type=int, help="until it expires; by default it doesn't")

    def handle(self, *, name: str, project: str | None, days: int | None, **_options: Any) -> None:
        if days is not None and not 1 <= days <= 3650:
            raise CommandError("--days must be from 1 to 3650.")
        user = self.user_named(name)
        projects = {each.slug: each for each in access_of(user).projects()}
        default_slug = next(iter(projects)) if len(projects) == 1 else DEFAULT_PROJECT
        slug = project or default_slug
        if slug not in projects:
            known = ", ".join(projects) or "none"
            raise CommandError(f"{user.username} is not an active member of '{slug}'. Their projects: {known}.")
        secret = issue_token(user=user, project=projects[slug], label="command line", days=days, actor=SYSTEM)
        self.stdout.write(secret)
        if user.is_service:
            return
        _, policy = current_policy(projects[slug].id)
        if policy.require_second_factor:
            self.stderr.write(
                f"This token can't decide requests, because '{slug}' requires a second factor. "
                f"For one that can, {user.username} signs in with theirs and uses the Tokens page."
            )
