"""A project's People page, and the page that manages one member."""

from django import forms
from django.contrib import messages
from django.db.models import Exists, OuterRef
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from apps.accounts import members
from apps.accounts.access import may_manage_account, removed_from
from apps.accounts.access import people as all_people
from apps.accounts.links import issue_link
from apps.accounts.models import Project, Role, SignInLink, User
from apps.core.errors import BadRequest, Conflict, Forbidden, NotFound
from apps.dashboard.forms import Form
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.submissions.new_secrets import redirect_with_secret

ROLES = [
    (Role.MEMBER, "member: starts runs and sees their own"),
    (Role.REVIEWER, "reviewer: sees runs, approves and denies"),
    (Role.OPERATOR, "operator: sees runs, stops and resumes them"),
    (Role.COMPLIANCE, "compliance: sees, traces, holds and erases runs, and reads the audit log"),
    (Role.ADMIN, "admin: all of these, and manages the project"),
]


class RolesForm(Form):
    roles = forms.MultipleChoiceField(choices=ROLES, widget=forms.CheckboxSelectMultiple, initial=[Role.MEMBER])


class AddForm(RolesForm):
    field_order = ["name", "kind", "roles"]

    name = forms.CharField(max_length=150, help_text="A new name, or that of someone in another project.")
    kind = forms.ChoiceField(
        choices=[("person", "A person"), ("service", "A service account, for an application")],
        widget=forms.RadioSelect,
        initial="person",
    )


@page("GET", "POST")
def people(request: PageRequest, slug: str) -> HttpResponse:
    project = request.access.project(slug, Role.ADMIN)
    roles = request.GET.getlist("role") or [Role.MEMBER]
    form = AddForm(request.POST or None, initial={"roles": roles})
    if form.is_valid():
        with form.showing_errors():
            invited = _add(request, project, form)
            return _show_new_link(request, invited) if invited else redirect("people", slug)
    open_links = SignInLink.objects.filter(user=OuterRef("user"), expires_at__gt=timezone.now())
    memberships = project.memberships.select_related("user").annotate(is_invited=Exists(open_links))
    context = {
        "project": project,
        "memberships": memberships.order_by("user__is_service", "user__username"),
        "removed": removed_from(project.id).order_by("username"),
        "is_alone": not all_people().exclude(id=request.access.user.id).exists(),
        "form": form,
    }
    return render(request, "projects/people.html", context, status=form.status)


@page("GET", "POST")
def member(request: PageRequest, slug: str, user_id: str) -> HttpResponse:
    project = request.access.project(slug, Role.ADMIN)
    membership = project.memberships.select_related("user").filter(user_id=user_id).first()
    if membership is None:
        return _removed_member(request, project, user_id)
    action = request.POST.get("action")
    manages_account = may_manage_account(request.access, membership.user)
    if action in ("link", "deactivate", "reactivate") and not manages_account:
        raise Forbidden("This account is also in a project where you are not an admin.")
    form = RolesForm(request.POST if action == "roles" else None, initial={"roles": membership.roles})
    if action == "link":
        return _show_new_link(request, membership.user)
    if action and not form.errors:
        _change(request, membership.user, project, action, form)
        keeps_admin_role = action == "roles" and Role.ADMIN in form.cleaned_data["roles"]
        if membership.user == request.access.user and not keeps_admin_role:
            return redirect("projects")  # the People page is only for admins
        return redirect("people", slug)
    context = {
        "project": project,
        "member": membership.user,
        "form": form,
        "manages_account": manages_account,
        "left_alone": members.left_alone_without(membership.user),
    }
    return render(request, "projects/member.html", context, status=form.status)


def _removed_member(request: PageRequest, project: Project, user_id: str) -> HttpResponse:
    user = removed_from(project.id).filter(id=user_id).first()
    if user is None:
        raise NotFound("This project has no such member.")
    if request.method == "GET":
        return render(request, "projects/removed_member.html", {"project": project, "member": user})
    action = request.POST.get("action", "")
    if action not in ("deactivate", "reactivate"):
        raise BadRequest(f"{user.username} is no longer in {project.slug}. Add them again on its People page.")
    _set_active(request, user, action)
    return redirect("people", project.slug)


def _add(request: PageRequest, project: Project, form: AddForm) -> User | None:
    """Add the account that the form names, which may be a new one. Return it if it needs a link to sign in."""
    name = form.cleaned_data["name"]
    roles = form.cleaned_data["roles"]
    is_service = form.cleaned_data["kind"] == "service"
    user = members.find_user(name)
    if user and user.is_service == is_service and _may_be_added(user, project):
        return _add_existing(request, project, user, roles)
    user = members.create_user(
        name=name, project=project, roles=roles, actor=request.access.user, is_service=is_service
    )
    if is_service:
        messages.success(request, f"Added {user.username}. Make its token on the Tokens page.")
        return None
    return user


def _may_be_added(user: User, project: Project) -> bool:
    """A person can join any project. A service account can only return to one that it was removed from."""
    return not user.is_service or removed_from(project.id).contains(user)


def _show_new_link(request: PageRequest, user: User) -> HttpResponse:
    link = issue_link(user=user, issuer=request.access.user)
    intro = f"Give this link to {user.username}. It sets their password, and works once within 3 days."
    return redirect_with_secret(request, request.path, intro=intro, secret=link)


def _add_existing(request: PageRequest, project: Project, user: User, roles: list[str]) -> User | None:
    """Add the account to the project. Return it if it needs a link to sign in."""
    actor = request.access.user
    if user.memberships.filter(project=project).exists():
        raise Conflict(
            f"{user.username} is in {project.slug} already. To change their roles, press Manage in their row."
        )
    # Removing someone ends their invitation. If they never used it, they need a new one.
    needs_link = not user.has_usable_password() and not user.last_login and not user.memberships.exists()
    members.add_roles(user=user, project=project, roles=roles, actor=actor)
    if not user.is_active:
        messages.warning(request, f"{user.username} is now in {project.slug}, but the account is deactivated.")
    elif needs_link and not user.is_service:
        return user
    else:
        messages.success(request, f"{user.username} already has an account, and is now in {project.slug}.")
    return None


def _change(request: PageRequest, user: User, project: Project, action: str, form: RolesForm) -> None:
    actor = request.access.user
    if action == "roles":
        members.set_roles(user=user, project=project, roles=form.cleaned_data["roles"], actor=actor)
        messages.success(request, f"Saved the roles of {user.username}.")
    elif action == "remove":
        members.remove_member(user=user, project=project, actor=actor)
        messages.success(request, f"Removed {user.username} from {project.slug}.")
    elif action in ("deactivate", "reactivate"):
        _set_active(request, user, action)
    else:
        raise BadRequest("There is no such action.")


def _set_active(request: PageRequest, user: User, action: str) -> None:
    members.set_active(user=user, active=action == "reactivate", actor=request.access.user)
    messages.success(request, f"{user.username} is {action}d.")
