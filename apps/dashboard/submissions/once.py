"""Does a submission's work once, and gives each repeat of it the first outcome.

A submission is a repeat if it has the same id, session, URL, fields and files as an earlier one. A view has done
its work if it redirects, or answers htmx with a success. Any other answer is a refusal or asks for more, and can be
given again.
"""

import hashlib
import logging
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.files.uploadedfile import UploadedFile
from django.db import DatabaseError, connection
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils import timezone

from apps.core.errors import Conflict
from apps.dashboard.errors import error_page
from apps.dashboard.submissions import records
from apps.dashboard.submissions.records import Record
from apps.dashboard.submissions.replies import ID_HEADER, MESSAGES_HEADER, REPEAT_HEADER, asks_to_sign_in

logger = logging.getLogger(__name__)
OUTCOME_LIFETIME = timedelta(hours=1)
LONGEST_WAIT = timedelta(seconds=30)
POLL_SECONDS = 0.1
TOKEN_FIELD = "csrfmiddlewaretoken"
# Only these headers of an answer are kept. Its body never is, because that can hold a run's content.
KEPT_HEADERS = ("Location", "HX-Redirect", "HX-Refresh", MESSAGES_HEADER)
UNKNOWN_OUTCOME = (
    "This was sent before, and Sandgate has not finished it, so it may or may not have been done. "
    "Check in another tab, and press again if it is still needed."
)


def answer_once(request: HttpRequest, answer: Callable[[HttpRequest], HttpResponseBase]) -> HttpResponseBase:
    submission_id = _submission_id(request)
    if not submission_id:
        return answer(request)
    record = Record(["submission", submission_id, _contents(request)])
    try:
        earlier = _claim_or_wait(request, record)
    except DatabaseError as error:
        # A Stop has to get through when Postgres can't write. Other forms will fail by themselves.
        logger.warning("A submission goes ahead unrecorded: %s", type(error).__name__)
        return answer(request)
    if earlier:
        return earlier
    response = answer(request)
    try:
        _keep_outcome(request, record, response)
    except DatabaseError as error:
        logger.warning("A submission's outcome was not recorded: %s", type(error).__name__)
    return response


def _submission_id(request: HttpRequest) -> str:
    """Return the id that the page's script sent, or else the CSRF token, which Django masks anew for each page."""
    if sent := request.headers.get(ID_HEADER):
        return sent
    if "HX-Request" in request.headers:
        return ""  # a look-up, such as trying a command against the policy
    return request.POST.get(TOKEN_FIELD, "")


def _contents(request: HttpRequest) -> list[Any]:
    """Return what a repeat has in common with the first submission, besides the id."""
    fields = [(name, values) for name, values in request.POST.lists() if name != TOKEN_FIELD]
    files = []
    for name, uploads in request.FILES.lists():
        for upload in uploads:
            files.append((name, upload.name, _digest_of(upload)))
    return [request.COOKIES.get(settings.SESSION_COOKIE_NAME), request.get_full_path(), fields, files]


def _digest_of(upload: UploadedFile) -> str:
    digest = hashlib.sha256()
    for chunk in upload.chunks():
        digest.update(chunk)
    upload.seek(0)  # for the view, which reads it next
    return digest.hexdigest()


def _claim_or_wait(request: HttpRequest, record: Record) -> HttpResponse | None:
    """Return None if this request is the one to do the work, and otherwise the answer to a repeat."""
    while not record.claim(LONGEST_WAIT):
        while row := record.find():
            if outcome := record.read(row):
                return _repeated(outcome)
            if row.has_failed or row.expires_at < timezone.now():
                record.mark_failed()  # now that the person is told, their next press may try again
                return error_page(request, Conflict(UNKNOWN_OUTCOME))
            connection.close()  # a request that only waits must not hold a database connection
            time.sleep(POLL_SECONDS)
    return None


def _keep_outcome(request: HttpRequest, record: Record, response: HttpResponseBase) -> None:
    if response.status_code >= 500:
        record.mark_failed()
    elif _has_done_work(request, response):
        outcome = {
            "status": response.status_code if "Location" in response else 204,
            "headers": {name: response[name] for name in KEPT_HEADERS if name in response},
            "cookies": [cookie.OutputString() for cookie in response.cookies.values()],
        }
        record.write(outcome, OUTCOME_LIFETIME)
    else:
        record.delete()
    records.delete_older_than(OUTCOME_LIFETIME)


def _has_done_work(request: HttpRequest, response: HttpResponseBase) -> bool:
    if response.status_code >= 400 or asks_to_sign_in(response):
        return False
    shows_a_page = response.status_code == 200 and "HX-Request" not in request.headers  # such as a confirmation
    return not shows_a_page


def _repeated(outcome: dict[str, Any]) -> HttpResponse:
    """Return the first answer again. Its cookies carry the messages and the sign-in, which the browser has dropped."""
    response = HttpResponse(status=outcome["status"], headers=outcome["headers"])
    response[REPEAT_HEADER] = "yes"
    for cookie in outcome["cookies"]:
        response.cookies.load(cookie)
    return response
