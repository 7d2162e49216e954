from django.contrib.sessions.models import Session
from django.utils import timezone


def delete_expired_sessions() -> None:
    Session.objects.filter(expire_date__lt=timezone.now()).delete()
