"""Taking the web process's questions, and answering each on its own thread. `ask_host/stream.py` has the protocol."""

import contextlib
import logging
from concurrent.futures import ThreadPoolExecutor

import anyio
from django.db import connection

from apps.core.errors import SandgateError, ServerError, Unavailable
from apps.lifecycle.ask_host.messages import Question
from apps.lifecycle.ask_host.stream import Frame, Stream, next_question, run_blocking
from apps.sealing.errors import KeyGone
from apps.worker.host import executor_connection
from apps.worker.host.local_host import LocalHost
from apps.worker.workspace import ports
from apps.worker.workspace.answers import answer_question

logger = logging.getLogger(__name__)
MAX_ANSWERS = 128
MAX_ANSWERS_FOR_A_RUN = 12
BUSY = "Too many downloads are under way. Try again in a moment."


class Answerer:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._threads = ThreadPoolExecutor(MAX_ANSWERS, "answer")
        self._answering: set[Stream] = set()

    def take_questions(self) -> None:
        """Return once no question has come for a second."""
        with contextlib.suppress(anyio.BrokenResourceError, KeyGone):
            while asked := next_question(self._host.id):
                stream, question = asked
                if self._is_too_busy_for(stream.run_id):
                    run_blocking(stream.send_error(Unavailable(BUSY)))
                    continue
                run_blocking(stream.send_frame(Frame.HEARD))
                self._answering.add(stream)
                self._threads.submit(self._answer_or_send_error, stream, question)

    def _is_too_busy_for(self, run_id: str) -> bool:
        run_ids = [stream.run_id for stream in list(self._answering)]
        return len(run_ids) >= MAX_ANSWERS or run_ids.count(run_id) >= MAX_ANSWERS_FOR_A_RUN

    def _answer_or_send_error(self, stream: Stream, question: Question) -> None:
        try:
            self._answer(stream, question)
        except anyio.BrokenResourceError:
            pass  # the reader has left
        except SandgateError as error:
            _send_error(stream, error)
        except Exception:
            logger.exception("A request for %s failed", stream.run_id)
            _send_error(stream, ServerError("The worker failed at this. Its log has the details."))
        finally:
            self._answering.discard(stream)
            connection.close()

    def _answer(self, stream: Stream, question: Question) -> None:
        # These two hand the stream on to something that outlives this thread.
        if question.about == "connect":
            ports.connect(self._host.find(stream.run_id), question.port, stream)
        elif question.about == "attach":
            executor_connection.attach(self._host, stream, question.connection)
        else:
            for piece in answer_question(self._host, stream.run_id, question):
                run_blocking(stream.send(piece))
            run_blocking(stream.send_frame(Frame.DONE))


def _send_error(stream: Stream, error: SandgateError) -> None:
    with contextlib.suppress(anyio.BrokenResourceError):
        run_blocking(stream.send_error(error))
