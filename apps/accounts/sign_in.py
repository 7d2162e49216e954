"""How allauth signs people in: there is no sign-up, and each attempt on an account is audited."""

from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from django.db import transaction
from django.http import HttpRequest, HttpResponse

from apps.accounts.links import set_password
from apps.accounts.members import find_user, record_for_user
from apps.accounts.models import User
from apps.accounts.single_sign_on import refuse_sign_in
from apps.audit.log import SYSTEM


class AccountAdapter(DefaultAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def pre_login(self, request: HttpRequest, user: User, **options: Any) -> HttpResponse | None:
        if user.is_active and not user.memberships.exists():
            refuse_sign_in(request, "This account is in no project. Ask an admin to add you to one.")
        return super().pre_login(request, user, **options)

    def login(self, request: HttpRequest, user: User) -> None:
        with transaction.atomic():
            super().login(request, user)
            record_for_user("user.signed_in", user, actor=user)

    def authentication_failed(self, request: HttpRequest, **credentials: str) -> None:
        """Audit the failure, unless the name is unknown: it may be a password in the wrong field."""
        if user := find_user(credentials.get("username", "")):
            with transaction.atomic():
                record_for_user("user.sign_in_failed", user, actor=SYSTEM)

    def set_password(self, user: User, password: str) -> None:
        set_password(user=user, password=password, actor=user)

    def add_message(
        self, request: HttpRequest, level: int, message_template: str = "", *args: Any, **kwargs: Any
    ) -> None:
        if "password" in message_template or "mfa/" in message_template:  # signing in and out needs no announcement
            super().add_message(request, level, message_template, *args, **kwargs)
