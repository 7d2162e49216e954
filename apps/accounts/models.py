from collections.abc import Iterator

from allauth.mfa.models import Authenticator
from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from apps.core.ids import Identified


class Role(models.TextChoices):
    MEMBER = "member"
    REVIEWER = "reviewer"
    OPERATOR = "operator"
    COMPLIANCE = "compliance"
    ADMIN = "admin"


# The name of the project and of the account that check backends. A user can't choose a name that starts with "_".
BACKEND_CHECKS_NAME = "_checks"


class Project(Identified):
    id_prefix = "proj"

    slug = models.SlugField(unique=True)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.slug


class User(Identified, AbstractBaseUser):
    """A person, or the service account of an application."""

    id_prefix = "user"
    USERNAME_FIELD = "username"

    username = models.CharField(max_length=150, unique=True)
    is_service = models.BooleanField(default=False)
    is_active = models.BooleanField(default=True)
    # Raising this number ends every sign-in, so that reactivating someone revives none of their old ones.
    sign_in_epoch = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)

    objects = BaseUserManager["User"]()

    def get_session_auth_hash(self) -> str:
        return f"{super().get_session_auth_hash()}:{self.sign_in_epoch}"

    def get_session_auth_fallback_hash(self) -> Iterator[str]:
        return iter(())


class Membership(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    roles = ArrayField(models.CharField(max_length=20, choices=Role))
    # This is reset when a role is taken away or the account is deactivated, which ends the person's links to previews.
    access_since = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "user"], name="one_membership")]


class ApiToken(Identified):
    id_prefix = "tok"

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    project = models.ForeignKey(Project, models.CASCADE, related_name="tokens")
    label = models.CharField(max_length=100)
    secret_hash = models.CharField(max_length=64, unique=True)
    secret_end = models.CharField(max_length=4)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)
    # The second factor that its owner had signed in with to make it. It is emptied if that factor is removed.
    second_factor = models.ForeignKey(Authenticator, models.SET_NULL, null=True, related_name="+")

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


class SignInLink(models.Model):
    secret_hash = models.CharField(max_length=64, primary_key=True)
    # Without a user, the link creates the installation's first admin.
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="links")
    # Without an issuer, it came from the server's command line.
    issuer = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")
    expires_at = models.DateTimeField()
