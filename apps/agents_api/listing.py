"""What the list routes share."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

from django.db.models import QuerySet
from django.http import HttpRequest

from apps.agents_api.resources import Json
from apps.core.api import ListQuery, refuse_other_filters
from apps.core.paging import M, Page, paginate

METADATA_PARAMETER = re.compile(r"metadata\[(.+)\]", re.DOTALL)


class OrderedQuery(ListQuery):
    order: Literal["asc", "desc"] = "desc"

    def page(self, rows: QuerySet[M], **options: Any) -> Page[M]:
        return paginate(rows, limit=self.limit, after=self.after, newest_first=self.order == "desc", **options)

    def listing(self, rows: QuerySet[M], as_resource: Callable[[M], Json], **options: Any) -> Json:
        page = self.page(rows, **options)
        return as_list([as_resource(row) for row in page.rows], page.has_more)


def metadata_filter(request: HttpRequest, *other_filters: str) -> Callable[[Any], bool] | None:
    """Return a test for the rows that match each `metadata[KEY]=VALUE` of the query, and refuse unknown filters.

    Metadata is sealed, so the database can't filter on it.
    """
    parameters = []
    wanted = {}
    for name in request.GET:
        if match := METADATA_PARAMETER.fullmatch(name):
            parameters.append(name)
            wanted[match[1]] = request.GET[name]
    refuse_other_filters(request.GET, "order", *other_filters, *parameters)
    if not wanted:
        return None
    return lambda row: wanted.items() <= row.metadata.items()


def as_list(data: Sequence[Json], has_more: bool) -> Json:
    return {
        "object": "list",
        "data": data,
        "has_more": has_more,
        "first_id": data[0]["id"] if data else None,
        "last_id": data[-1]["id"] if data else None,
    }
