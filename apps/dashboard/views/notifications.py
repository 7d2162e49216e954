"""A project's Notifications page: its channels and its webhooks."""

from django import forms
from django.contrib import messages
from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Role
from apps.dashboard.forms import Form
from apps.dashboard.page_views import PageRequest, page
from apps.notifications.channels import add_channel, get_channel, remove_channel
from apps.notifications.models import Topic


class ChannelForm(Form):
    label = forms.CharField(max_length=100, help_text="Who reads it, such as #reviews.")
    url = forms.CharField(
        label="Apprise address",
        max_length=2000,
        widget=forms.PasswordInput({"autocomplete": "off"}),
        help_text="Such as slack://TOKEN/#channel or mailtos://user:password@example.com. It is never shown again.",
    )
    hears = forms.ChoiceField(
        label="It hears of",
        required=False,
        choices=[
            ("both", "Requests and alerts"),
            ("requests", "Requests, for reviewers"),
            ("alerts", "Alerts, for operators"),
            ("checkpoints", "The audit log's checkpoints, hourly, to keep off this server"),
        ],
    )


@page("GET", "POST")
def notifications(request: PageRequest, slug: str) -> HttpResponse:
    project = request.access.project(slug, Role.ADMIN)
    actor = request.access.user
    if channel_id := request.POST.get("remove"):
        remove_channel(channel=get_channel(project, channel_id), actor=actor)
        messages.success(request, "Removed the channel.")
        return redirect("notifications", slug)
    if channel_id := request.POST.get("test"):
        get_channel(project, channel_id).notices.create(topic=Topic.TEST)
        messages.success(request, "A test is on its way.")
        return redirect("notifications", slug)
    form = ChannelForm(request.POST or None)
    if form.is_valid():
        with form.showing_errors():
            add_channel(project=project, actor=actor, **form.cleaned_data)
            messages.success(request, "Added the channel.")
            return redirect("notifications", slug)
    context = {
        "project": project,
        "form": form,
        "webhooks": project.webhooks.annotate(queued=Count("deliveries")).order_by("id"),
        "channels": project.channels.annotate(queued=Count("notices")).order_by("id"),
    }
    return render(request, "projects/notifications.html", context, status=form.status)
