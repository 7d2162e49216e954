from django.apps import AppConfig


class LifecycleConfig(AppConfig):
    name = "apps.lifecycle"
    label = "execution"  # stored databases have this label in their tables' names and their list of migrations
