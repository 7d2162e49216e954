"""Projects, the people and service accounts in them, and their roles."""

import re
from collections.abc import Collection
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.access import people_with
from apps.accounts.models import Membership, Project, Role, User
from apps.audit import log as audit
from apps.audit.log import SYSTEM, Actor
from apps.core.errors import BadRequest, Conflict
from apps.core.hints import announce_on_commit

DEFAULT_PROJECT = "default"


@transaction.atomic
def create_project(*, slug: str, actor: Actor) -> Project:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,49}", slug):
        raise BadRequest("A project's name has up to 50 lower-case letters, digits, '-' and '_'.")
    project, created = Project.objects.get_or_create(slug=slug)
    if not created:
        raise Conflict(f"There is already a project '{slug}'.")
    audit.record("project.created", actor=actor, project_id=project.id, slug=slug)
    return project


def ensure_project(slug: str) -> Project:
    return Project.objects.filter(slug=slug).first() or create_project(slug=slug, actor=SYSTEM)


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
        _keep_an_admin(project.id, without=user)
    ordered = [role for role in Role.values if role in roles]
    Membership.objects.update_or_create(project=project, user=user, defaults={"roles": ordered})
    _record_change("member.roles_set", user, [project.id], actor, roles=ordered)


def add_roles(*, user: User, project: Project, roles: Collection[str], actor: Actor) -> None:
    held = user.memberships.filter(project=project).values_list("roles", flat=True).first() or []
    set_roles(user=user, project=project, roles={*held, *roles}, actor=actor)


@transaction.atomic
def remove_member(*, user: User, project: Project, actor: Actor) -> None:
    _keep_an_admin(project.id, without=user)
    Membership.objects.filter(project=project, user=user).delete()
    user.tokens.filter(project=project, revoked_at=None).update(revoked_at=timezone.now())
    _record_change("member.removed", user, [project.id], actor)


@transaction.atomic
def set_active(*, user: User, active: bool, actor: Actor) -> None:
    project_ids = sorted(user.memberships.values_list("project_id", flat=True))
    if not active:
        for project_id in project_ids:
            _keep_an_admin(project_id, without=user)
        user.sign_in_epoch += 1
        user.tokens.filter(revoked_at=None).update(revoked_at=timezone.now())
        user.links.all().delete()
    user.is_active = active
    user.save(update_fields=["is_active", "sign_in_epoch"])
    _record_change("user.reactivated" if active else "user.deactivated", user, project_ids, actor)


def record_for_user(action: str, user: User, *, actor: Actor) -> None:
    """An account belongs to no one project, so each of its projects gets the entry."""
    _record_change(action, user, list(user.memberships.values_list("project_id", flat=True)), actor)


def _record_change(action: str, user: User, project_ids: list[str], actor: Actor, **details: Any) -> None:
    for project_id in project_ids or [""]:
        audit.record(action, actor=actor, project_id=project_id, subject_id=user.id, name=user.username, **details)
    announce_on_commit(user.id)  # open sockets and streams check their access again


def _keep_an_admin(project_id: str, *, without: User) -> None:
    project = Project.objects.select_for_update(no_key=True).get(id=project_id)
    if list(people_with(Role.ADMIN, project_id)) == [without]:
        raise Conflict(f"{without.username} is the last admin of '{project.slug}'. Add another admin first.")
