from celery import shared_task
from django.db import connection

from apps.operations.sweep import sweep


@shared_task(name="sweep")
def sweep_task() -> None:
    try:
        sweep()
    finally:
        connection.close()
