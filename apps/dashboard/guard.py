"""The wrapper around every page: it requires a signed-in person, and shows errors in words."""

import functools
from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRedirect
from django_htmx.middleware import HtmxDetails

from apps.accounts.access import Access, access_of
from apps.core.errors import BadRequest, SandgateError
from apps.dashboard.errors import error_page
from apps.dashboard.submissions.replies import attach_messages
from apps.lifecycle.deferred_stops.deferring import StopDeferred

View = Callable[..., HttpResponseBase]


class PageRequest(HttpRequest):
    """For annotations: a request that `page` has let in."""

    access: Access
    htmx: HtmxDetails


def page(*methods: str) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        @never_cache
        @require_http_methods(list(methods))
        @functools.wraps(view)
        def guarded(request: PageRequest, **arguments: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                return go_to(request, redirect_to_login(request.get_full_path() if "GET" in methods else "/").url)
            request.access = access_of(request.user)
            try:
                response = view(request, **arguments)
            except StopDeferred as deferred:  # the stop has worked, so this is no refusal
                messages.warning(request, deferred.message)
                response = done(request, reverse("console"))
            except SandgateError as error:
                return error_page(request, error)
            attach_messages(request, response)
            return response

        return guarded

    return decorate


def go_to(request: PageRequest, url: str) -> HttpResponse:
    return HttpResponseClientRedirect(url) if request.htmx else redirect(url)


def done(request: PageRequest, url: str) -> HttpResponse:
    """After an action on a live page, whose socket brings the change."""
    return HttpResponse(status=204) if request.htmx else redirect(url)


def valid(form: forms.Form) -> dict[str, Any]:
    """For a form that isn't shown again with its errors."""
    if not form.is_valid():
        raise BadRequest(" ".join(f"{form[name].label}: {errors[0]}" for name, errors in form.errors.items()))
    return form.cleaned_data
