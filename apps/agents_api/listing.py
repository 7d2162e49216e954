"""What the list routes share."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

from django.db.models import QuerySet
from django.http import HttpRequest

from apps.agents_api.resources import Json
from apps.core.api import ListQuery, refuse_other_filters
from apps.core.paging import M, Page, paginate


class OrderedQuery(ListQuery):
    order: Literal["asc", "desc"] = "desc"

    def page(self, rows: QuerySet[M], **options: Any) -> Page[M]:
        return paginate(rows, limit=self.limit, after=self.after, newest_first=self.order == "desc", **options)

    def listing(self, rows: QuerySet[M], shape: Callable[[M], Json], **options: Any) -> Json:
        page = self.page(rows, **options)
        return as_list([shape(row) for row in page.rows], page.has_more)


def metadata_filter(request: HttpRequest, *other_filters: str) -> Callable[[Any], bool] | None:
    keys = {name: match[1] for name in request.GET if (match := re.fullmatch(r"(?s)metadata\[(.+)\]", name))}
    refuse_other_filters(request.GET, "order", *other_filters, *keys)
    wanted = {key: request.GET[name] for name, key in keys.items()}
    return (lambda row: wanted.items() <= row.metadata.items()) if wanted else None


def as_list(data: Sequence[Json], has_more: bool) -> Json:
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"object": "list", "data": data, "has_more": has_more, "first_id": first, "last_id": last}
