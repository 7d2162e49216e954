"""What the control API's list routes share."""

from collections.abc import Callable
from typing import TypeVar

from django.db.models import QuerySet
from pydantic import Field

from apps.control_api.schemas import Listing
from apps.core.api import ListQuery
from apps.core.paging import M, paginate

T = TypeVar("T")


class ControlQuery(ListQuery):
    limit: int = Field(100, ge=1, le=100)


def listing(
    rows: QuerySet[M], query: ListQuery, as_schema: Callable[[M], T], *, newest_first: bool = False
) -> Listing[T]:
    page = paginate(rows, limit=query.limit, after=query.after, newest_first=newest_first)
    return Listing(data=[as_schema(row) for row in page.rows], has_more=page.has_more)
