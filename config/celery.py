import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
# A worker needs no URLs or templates, and Celery's system checks would import them all.
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")

app = Celery("sandgate")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()
