"""Who may do what. Pages, API routes and sockets all use these checks."""

from dataclasses import dataclass

from django.db.models import Exists, OuterRef, QuerySet

from apps.accounts.models import BACKEND_CHECKS_NAME, Membership, Project, Role, SignInLink, User
from apps.audit.models import Entry
from apps.core.errors import Forbidden, NotFound


@dataclass(frozen=True)
class Access:
    """A user and the roles that the current request may use. An admin counts as having every role."""

    user: User
    roles: dict[str, frozenset[str]]  # by project id
    bypasses_second_factor: bool = False  # true for a token that was not made behind one

    def has(self, project_id: str, *any_of: Role) -> bool:
        return not self.roles.get(project_id, frozenset()).isdisjoint((*any_of, Role.ADMIN))

    def require(self, project_id: str, *any_of: Role) -> None:
        if not self.has(project_id, *any_of):
            raise Forbidden(f"This needs the role {' or '.join(any_of)} in the project.")

    def project_ids(self, *any_of: Role) -> list[str]:
        """Return the projects in which the user has one of these roles, or any role if none is named."""
        return [project_id for project_id in self.roles if not any_of or self.has(project_id, *any_of)]

    def projects(self, *any_of: Role) -> QuerySet[Project]:
        return Project.objects.filter(id__in=self.project_ids(*any_of)).order_by("slug")

    def project(self, slug: str, *any_of: Role) -> Project:
        project = self.projects().filter(slug=slug).first()
        if project is None:
            raise NotFound(f"There is no project '{slug}'.")
        if any_of:
            self.require(project.id, *any_of)
        return project


def access_of(user: User) -> Access:
    memberships = Membership.objects.filter(user_id=user.id, user__is_active=True).values_list("project_id", "roles")
    return Access(user, {project_id: frozenset(roles) for project_id, roles in memberships})


def user_projects() -> QuerySet[Project]:
    """Return all projects except the hidden one in which backends are checked."""
    return Project.objects.exclude(slug=BACKEND_CHECKS_NAME)


def people() -> QuerySet[User]:
    """Return the active people. Someone who is in no project is not counted."""
    return User.objects.filter(_is_in_a_project(), is_service=False, is_active=True)


def removed_from(project_id: str) -> QuerySet[User]:
    """Return the accounts that were removed from this project, and are now in none."""
    removals = Entry.objects.filter(project_id=project_id, action="member.removed")
    return User.objects.filter(~_is_in_a_project(), id__in=removals.values("subject_id"))


def _is_in_a_project() -> Exists:
    return Exists(Membership.objects.filter(user=OuterRef("pk")))


def people_with(role: Role, project_id: str) -> QuerySet[User]:
    return people().filter(memberships__project_id=project_id, memberships__roles__overlap=[role, Role.ADMIN])


def may_manage_account(admin: Access, user: User) -> bool:
    """Require an admin of all the user's projects, because a reset link takes over the account everywhere."""
    projects = list(user.memberships.values_list("project_id", flat=True))
    return bool(projects) and all(admin.has(project_id, Role.ADMIN) for project_id in projects)


def is_link_valid(link: SignInLink) -> bool:
    if link.user is None:
        # The link that creates the first admin may linger in a log, so it works only while there is no admin.
        return not people().filter(memberships__roles__contains=[Role.ADMIN]).exists()
    if not people().filter(id=link.user_id).exists():
        return False
    # An issuer who kept a link must not gain by it after losing their role, or after its user gains one.
    return link.issuer is None or may_manage_account(access_of(link.issuer), link.user)


def readable_audit(access: Access) -> QuerySet[Entry]:
    project_ids = access.project_ids(Role.COMPLIANCE)
    if not project_ids:
        raise Forbidden("Reading the audit log needs the role compliance.")
    return Entry.objects.filter(project_id__in=project_ids)


def operated_projects(access: Access) -> list[str]:
    if project_ids := access.project_ids(Role.OPERATOR):
        return project_ids
    raise Forbidden("This needs the role operator.")
