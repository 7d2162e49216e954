"""One request to the model, paid for however it ends."""

import contextlib
from collections.abc import Iterator

from apps.budgets.models import ModelPrice
from apps.core.errors import NotFound
from apps.llm.conversation import ModelError, Reply, Usage
from apps.runs.writer import RunWriter, writing
from apps.worker.harnesses.compaction import CHARS_PER_TOKEN, size_of
from apps.worker.harnesses.metering import charge_estimate, record_usage
from apps.worker.harnesses.replies import ReplyRecorder
from apps.worker.host.lease import Lease, LeaseLost


class Bill:
    def __init__(self, lease: Lease, price: ModelPrice | None, recorder: ReplyRecorder, input_tokens: int) -> None:
        """`input_tokens` is our estimate."""
        self._run_id, self._price, self._recorder, self._input_tokens = lease.run.id, price, recorder, input_tokens

    def settle(self, writer: RunWriter, reply: Reply) -> None:
        record_usage(writer, self._price, reply.usage)
        if reply.usage == Usage():
            output_tokens = sum(map(size_of, reply.outputs.values())) // CHARS_PER_TOKEN
            charge_estimate(writer, self._price, Usage(self._input_tokens, 0, output_tokens), was_wasted=False)
        broken = self._recorder.broken_replies * (reply.usage.input_tokens or self._input_tokens)
        charge_estimate(writer, self._price, Usage(broken), was_wasted=True)

    @contextlib.contextmanager
    def also_if_abandoned(self) -> Iterator[None]:
        """Or cancelling just before each reply's end would make it free. This alone is written without the lease."""
        try:
            yield
        except (LeaseLost, ModelError) as error:
            requests = self._recorder.broken_replies + isinstance(error, LeaseLost)
            if requests and self._price:
                usage = Usage(requests * self._input_tokens, 0, self._recorder.streamed_chars // CHARS_PER_TOKEN)
                with contextlib.suppress(NotFound), writing(self._run_id) as writer:
                    charge_estimate(writer, self._price, usage, was_wasted=True)
            raise
