"""Charging a run for one request to the model, however that request ends."""

import contextlib
from collections.abc import Iterator

from apps.budgets.models import ModelPrice
from apps.core.errors import NotFound
from apps.llm import sizes
from apps.llm.conversation import Reply, Usage
from apps.llm.errors import ModelError
from apps.runs.writer import RunWriter, writing
from apps.worker.harnesses.metering import charge_estimate, record_usage
from apps.worker.harnesses.replies import ReplyRecorder
from apps.worker.host.lease import Lease, LeaseLost

CHARS_PER_TOKEN = 3  # code is denser than prose


class RequestBill:
    """Charges the usage that the model reports, and an estimate for each attempt that reported none."""

    def __init__(
        self, lease: Lease, price: ModelPrice | None, recorder: ReplyRecorder, estimated_input_tokens: int
    ) -> None:
        self._run_id = lease.run.id
        self._price = price
        self._recorder = recorder
        self._estimated_input_tokens = estimated_input_tokens

    def charge_for(self, writer: RunWriter, reply: Reply) -> None:
        """Charge for a whole reply, and for the attempts that broke off before it."""
        record_usage(writer, self._price, reply.usage)
        if reply.usage == Usage():  # the server reported none
            output_tokens = sizes.tokens_of(reply.outputs.values())
            estimate = Usage(input_tokens=self._estimated_input_tokens, output_tokens=output_tokens)
            charge_estimate(writer, self._price, estimate, was_wasted=False)
        tokens_per_attempt = reply.usage.input_tokens or self._estimated_input_tokens
        wasted = Usage(input_tokens=self._recorder.broken_replies * tokens_per_attempt)
        charge_estimate(writer, self._price, wasted, was_wasted=True)

    @contextlib.contextmanager
    def charging_if_abandoned(self) -> Iterator[None]:
        """Charge an estimate if the request is given up. Otherwise a cancel just before its end would make it free."""
        try:
            yield
        except LeaseLost:
            under_way = 0 if self._recorder.is_waiting else 1
            self._charge_for_abandoned(self._recorder.broken_replies + under_way)
            raise
        except ModelError as error:
            if error.usage == Usage():
                self._charge_for_abandoned(self._recorder.broken_replies)
                raise
            with contextlib.suppress(NotFound), writing(self._run_id) as writer:
                record_usage(writer, self._price, error.usage)
            raise

    def _charge_for_abandoned(self, attempts: int) -> None:
        """Write the charge without the lease, which may be lost by now."""
        if not attempts or not self._price:
            return
        estimate = Usage(
            input_tokens=attempts * self._estimated_input_tokens,
            output_tokens=self._recorder.streamed_chars // CHARS_PER_TOKEN,
        )
        with contextlib.suppress(NotFound), writing(self._run_id) as writer:
            charge_estimate(writer, self._price, estimate, was_wasted=True)
