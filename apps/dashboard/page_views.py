"""What every page's view uses: the decorator `page`, and the usual ways to answer a form."""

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
    """The type of a request that `page` has let in. It is used only in annotations."""

    access: Access
    htmx: HtmxDetails


def page(*methods: str) -> Callable[[View], View]:
    """Make a view require a signed-in person and one of these HTTP methods, and show its refusals in words."""

    def decorate(view: View) -> View:
        @never_cache
        @require_http_methods(list(methods))
        @functools.wraps(view)
        def guarded(request: PageRequest, **arguments: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                return_path = request.get_full_path() if "GET" in methods else "/"
                return go_to(request, redirect_to_login(return_path).url)
            request.access = access_of(request.user)
            try:
                response = view(request, **arguments)
            except StopDeferred as deferred:  # the stop has worked, so this is no refusal
                messages.warning(request, deferred.message)
                response = action_done(request, reverse("console"))
            except SandgateError as error:
                return error_page(request, error)
            attach_messages(request, response)
            return response

        return guarded

    return decorate


def go_to(request: PageRequest, url: str) -> HttpResponse:
    """Make the browser load another page, even if htmx sent the request."""
    return HttpResponseClientRedirect(url) if request.htmx else redirect(url)


def action_done(request: PageRequest, url: str) -> HttpResponse:
    """Answer an action on a live page. With htmx the page stays, because its socket brings the change."""
    return HttpResponse(status=204) if request.htmx else redirect(url)


def cleaned_or_refuse(form: forms.Form) -> dict[str, Any]:
    """Return the cleaned data of a form that is never shown again with its errors, or raise those as a refusal."""
    if not form.is_valid():
        problems = [f"{form[name].label}: {errors[0]}" for name, errors in form.errors.items()]
        raise BadRequest(" ".join(problems))
    return form.cleaned_data
