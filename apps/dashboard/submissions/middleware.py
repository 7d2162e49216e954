from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase

from apps.core.api import API_PREFIXES
from apps.core.form_limits import require_little_text
from apps.dashboard.submissions.once import answer_once
from apps.dashboard.submissions.replies import adapt_for_script

Handler = Callable[[HttpRequest], HttpResponseBase]


def handle_submissions(get_response: Handler) -> Handler:
    """Handle every page's POST. This goes above the session's middleware, so that it sees each cookie being set."""

    def handle(request: HttpRequest) -> HttpResponseBase:
        if request.method != "POST" or request.path.startswith(API_PREFIXES):
            return get_response(request)
        require_little_text(request)
        response = answer_once(request, get_response)
        adapt_for_script(request, response)
        return response

    return handle
