"""Projects, the people and service accounts in them, and their roles."""

import re
from collections.abc import Collection
from typing import Any

from django.db import connection, transaction
from django.db.models import Q
from django.utils import timezone

from apps.accounts import signals
from apps.accounts.access import is_link_valid, people, people_with
from apps.accounts.models import Membership, Project, Role, SignInLink, User
from apps.audit import log as audit
from apps.audit.log import SYSTEM, Actor
from apps.audit.models import Entry
from apps.core.errors import BadRequest, Conflict
from apps.core.hints import Hint, send_hint

DEFAULT_PROJECT = "default"
REMOVAL_LOCK = 0x5A7D1EA7  # the key of an advisory lock in Postgres


@transaction.atomic
def create_project(*, slug: str, actor: Actor) -> Project:
    """Make only the project's row. `apps.policy.new_projects` makes a whole project, with its first policy."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,49}", slug):
        raise BadRequest("A project's name has up to 50 lower-case letters, digits, '-' and '_'.")
    project, created = Project.objects.get_or_create(slug=slug)
    if not created:
        raise Conflict(f"There is already a project '{slug}'.")
    audit.record("project.created", actor=actor, project_id=project.id, slug=slug)
    return project


def find_user(name: str) -> User | None:
    return User.objects.filter(username=name.strip().lower()).first()


@transaction.atomic
def create_user(*, name: str, project: Project, roles: Collection[str], actor: Actor, is_service: bool = False) -> User:
    name = name.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9._@+-]{0,149}", name):
        raise BadRequest("A name has letters a to z, digits and . _ @ + -, and starts with a letter or digit.")
    if name == SYSTEM.username or find_user(name):
        raise Conflict(f"The name '{name}' is taken.")
    user = User(username=name, is_service=is_service)
    user.set_unusable_password()
    user.save(force_insert=True)
    audit.record("user.created", actor=actor, project_id=project.id, subject_id=user.id, name=name)
    set_roles(user=user, project=project, roles=roles, actor=actor)
    return user


@transaction.atomic
def set_roles(*, user: User, project: Project, roles: Collection[str], actor: Actor) -> None:
    if not roles:
        raise BadRequest("Choose at least one role.")
    if user.is_service and {Role.REVIEWER, Role.ADMIN} & set(roles):
        raise BadRequest("A service account never decides, so it can't be a reviewer or an admin.")
    if Role.ADMIN not in roles:
        _require_enough_admins(project.id, without=user)
    _delete_invalid_links(user)
    ordered = [role for role in Role.values if role in roles]
    losing_a_role = user.memberships.filter(project=project).exclude(roles__contained_by=ordered)
    losing_a_role.update(access_since=timezone.now())
    Membership.objects.update_or_create(project=project, user=user, defaults={"roles": ordered})
    _record_change("member.roles_set", user, [project.id], actor, roles=ordered)


def add_roles(*, user: User, project: Project, roles: Collection[str], actor: Actor) -> None:
    held = user.memberships.filter(project=project).values_list("roles", flat=True).first() or []
    set_roles(user=user, project=project, roles={*held, *roles}, actor=actor)


@transaction.atomic
def remove_member(*, user: User, project: Project, actor: Actor) -> None:
    _lock_removals()
    _require_enough_admins(project.id, without=user)
    _delete_invalid_links(user)
    if not user.memberships.exclude(project=project).exists():
        _end_access(user, [project.id], actor)
    Membership.objects.filter(project=project, user=user).delete()
    user.tokens.filter(project=project, revoked_at=None).update(revoked_at=timezone.now())
    signals.member_removed.send(User, user=user, project=project, actor=actor)
    _record_change("member.removed", user, [project.id], actor)


@transaction.atomic
def set_active(*, user: User, active: bool, actor: Actor) -> None:
    _lock_removals()
    _delete_invalid_links(user)
    if not active:
        project_ids = sorted(user.memberships.values_list("project_id", flat=True))
        for project_id in project_ids:
            _require_enough_admins(project_id, without=user)
        _end_access(user, project_ids, actor)
        signals.trust_ended.send(User, user=user, actor=actor, cause="its owner was deactivated")
    user.is_active = active
    user.save(update_fields=["is_active"])
    record_for_user("user.reactivated" if active else "user.deactivated", user, actor=actor)


def left_alone_without(user: User) -> User | None:
    """Return whoever would be the only person if this one left, and so could decide for their own runs."""
    everyone = list(people()[:3])
    if len(everyone) != 2 or user not in everyone:
        return None
    everyone.remove(user)
    return everyone[0]


def record_for_user(action: str, user: User, *, actor: Actor) -> None:
    """Audit a change to an account in each of its projects, or else in each that it was removed from."""
    project_ids = set(user.memberships.values_list("project_id", flat=True))
    if not project_ids:
        removals = Entry.objects.filter(action="member.removed", subject_id=user.id)
        project_ids = set(removals.values_list("project_id", flat=True))
    _record_change(action, user, sorted(project_ids), actor)


def _record_change(action: str, user: User, project_ids: list[str], actor: Actor, **details: Any) -> None:
    for project_id in project_ids or [""]:
        audit.record(action, actor=actor, project_id=project_id, subject_id=user.id, name=user.username, **details)
    send_hint(Hint.ACCESS_CHANGED, user.id)  # open sockets and streams check their access again


def _end_access(user: User, project_ids: list[str], actor: Actor) -> None:
    """End the account's sign-ins, tokens and links for good. Call this while it still counts as a person."""
    if alone := left_alone_without(user):
        affected = {*project_ids, *alone.memberships.values_list("project_id", flat=True)}
        details = {"exception": "self_approval.now_possible", "who_left": user.username}
        _record_change("user.left_alone", alone, sorted(affected), actor, **details)
    user.sign_in_epoch += 1
    user.save(update_fields=["sign_in_epoch"])
    user.tokens.filter(revoked_at=None).update(revoked_at=timezone.now())
    user.links.all().delete()
    user.memberships.update(access_since=timezone.now())


def _delete_invalid_links(user: User) -> None:
    """Delete the user's invalid links before their access changes, which could make one valid again."""
    for link in SignInLink.objects.filter(Q(user=user) | Q(issuer=user)):
        if not is_link_valid(link):
            link.delete()


def _lock_removals() -> None:
    """Let one removal run at a time. Two at once could leave one person alone, and neither would record it."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [REMOVAL_LOCK])


def _require_enough_admins(project_id: str, *, without: User) -> None:
    project = Project.objects.select_for_update(no_key=True).get(id=project_id)  # a change of policy locks it too
    admins = list(people_with(Role.ADMIN, project_id))
    if without not in admins:
        return
    if len(admins) == 1:
        raise Conflict(f"{without.username} is the last admin of '{project.slug}'. Add another admin first.")
    # The policy app is above this one, so its document is read through the relation.
    documents = project.policy_versions.order_by("-number").values_list("document", flat=True)
    policy = documents.first() or {}
    if len(admins) == 2 and policy.get("require_second_admin"):
        raise Conflict(
            f"The policy of '{project.slug}' requires a second admin to approve each change, and without "
            f"{without.username} no change could pass. Add another admin first, or turn that setting off together."
        )
