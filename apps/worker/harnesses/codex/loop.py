"""The harness in which the real Codex runs the loop, while Sandgate makes its model requests and runs its actions.

Codex is a process in a sandbox of its own (see `session.py`), and it waits for us in two ways:

- It **asks for a call**: a command, a file change or a tool. `_judge_requested_calls` gives that to the driver, as any
  harness does, and `_serve_codex` returns the result.
- It **asks its model**. `_ask_model` makes the request as a step of the run, within the run's limits.

Start at `_plan`, which chooses each next activity (see `apps/worker/harnesses/loop.py`). If Codex crashes, or the run
moves to another worker, a new session goes on from the conversation that `history.py` has stored.
"""

from functools import cached_property, partial

from django.db.models import Q

from apps.llm.conversation import Request
from apps.llm.errors import ModelError
from apps.llm.server_facts import MIN_CONTEXT_TOKENS_FOR_CODEX
from apps.runs import calls
from apps.runs.content import text_of
from apps.runs.models import CodexHistory, Item, ItemKind, ToolCall
from apps.runs.selectors import model_calls_of
from apps.runs.turns import requeue
from apps.runs.writer import RunWriter
from apps.vault.masking import known_secrets
from apps.worker.calls.running_call import WaitLimits
from apps.worker.harnesses import guidance
from apps.worker.harnesses.codex import exec_server, history, relaying, settings
from apps.worker.harnesses.codex.connection import CodexEnded, Json, ModelRequest
from apps.worker.harnesses.codex.session import POLL_SECONDS, Session
from apps.worker.harnesses.loop import Activity
from apps.worker.harnesses.model_loop import ModelLoop
from apps.worker.harnesses.outcomes import Outcome
from apps.worker.harnesses.replies import ReplyRecorder
from apps.worker.host.lease import Lease
from apps.worker.host.local_host import local_host

SESSION_KEY = "codex"  # among what the worker keeps for a run between tasks
MAX_CRASHES = 2  # in one task


class CodexLoop(ModelLoop):
    least_context_tokens = MIN_CONTEXT_TOKENS_FOR_CODEX

    def __init__(self, lease: Lease) -> None:
        super().__init__(lease)
        self._has_answered = False  # Codex has completed its work on this turn

    @property
    def _session(self) -> Session | None:
        return self._lease.sandboxes.kept.get(SESSION_KEY)

    @property
    def _is_codex_in_turn(self) -> bool:
        session = self._session
        return bool(session and session.turn_id)

    def run(self) -> None:
        """Run the loop, and start it over with a new session if Codex crashes."""
        if self._is_codex_in_turn:  # it may call an MCP server's tool at any moment
            self._toolbox.load()
        crashes = 0
        while True:
            try:
                super().run()
                return
            except CodexEnded:
                stderr = str(self._session.connection.stderr) if self._session else ""
                self._end_session()
                crashes += 1
                if crashes > MAX_CRASHES:
                    raise ModelError("server_error", f"Codex keeps ending. {stderr}".strip()) from None
                self._lease.sandboxes.freeze.hand_over(self._lease, local_host())  # the next driver takes it back
            except ModelError:
                self._end_session()
                raise

    def _take_over(self, writer: RunWriter) -> None:
        run = writer.run
        if self._session and not self._session.can_serve(run.active_turn_id):
            self._end_session()
        self._lease.sandboxes.secrets.learn(known_secrets(run.project_id, run.owner_id))
        self._take_over_calls(writer)

        # A message that was sent to an earlier session, but that the model never read, must be sent again.
        sent_ids = self._session.sent_item_ids if self._session else set()
        if run.item_set.filter(kind=ItemKind.USER, step=None).exclude(id__in=sent_ids).exists():
            run.has_unread_input = True
        self._has_answered = not self._is_codex_in_turn and history.has_answered(run)

    def _take_over_calls(self, writer: RunWriter) -> None:
        """Give a new driver the unanswered calls, and those whose result Codex still waits for."""
        awaited_ids = set(self._session.awaited_calls) if self._session else set()
        stored = model_calls_of(writer.run.id).filter(Q(is_answered=False) | Q(id__in=awaited_ids))
        self._driver = self._new_driver()  # after a crash of Codex, the old one is out of date
        self._driver.take_over(writer, stored.order_by("item__position"))
        if awaited_ids - {call.id for call in self._driver.all}:
            self._end_session()  # Codex waits for a call whose commit failed, so it would never get a result

    def _wait_limits(self, call: ToolCall) -> WaitLimits:
        return exec_server.wait_limits_for(call)

    def _plan(self, writer: RunWriter) -> Activity | None:
        # First see the calls to their end.
        session = self._session
        if session and session.requested_calls:
            self._judge_requested_calls(writer, session)
        self._advance_calls(writer)
        if session:
            self._explain_failed_changes(writer)
        has_results_for_codex = session is not None and any(call.is_answered for call in self._driver.all)
        if self._driver.is_busy or has_results_for_codex:
            return self._serve_codex

        # Nothing is running, so the task can end here.
        has_model_request = bool(session and session.connection.model_requests)
        is_between_steps = has_model_request or session is None
        if self._driver.needs_another_task or (self._lease.is_wanted_back and is_between_steps):
            requeue(writer)
            return None
        if self._driver.unanswered and not has_model_request:
            return self._wait(writer)

        # Otherwise the turn goes on, or is done.
        if not self._toolbox.is_loaded:
            return self._load_tools
        if self._has_answered and not writer.run.has_unread_input:
            return self._finish
        if not self._model.is_prepared:
            return self._prepare_turn
        if session is None or not session.turn_id:
            return self._prepare_codex_turn(writer)
        if not has_model_request:
            return self._serve_codex
        if self._model.has_other_endpoint_now():
            requeue(writer)
            return None
        if not self._begin_step(writer):
            self._end_session()
            return None
        self._prepare_request(writer, session)
        return self._ask_model

    # Starting and ending Codex's turn

    def _prepare_codex_turn(self, writer: RunWriter) -> Activity:
        """Gather, under the run's lock, what `_start_codex_turn` needs."""
        run = writer.run
        options = settings.thread_options(run, writer.boundary, self._toolbox.outside_tools, self._toolbox.outages)
        if self._session and self._session.options != options:  # a thread's options are set when it starts
            self._end_session()
        stored = None if self._session else history.latest(run)
        if stored:
            note = history.describe_what_was_lost(run, stored)
            if note:
                writer.add_note(note)
        unread = self._take_unread(writer)
        self._has_answered = False
        return partial(self._start_codex_turn, options, stored, unread)

    def _start_codex_turn(self, options: Json, stored: CodexHistory | None, unread: list[Item]) -> Activity:
        run = self._lease.run
        session = self._session
        if session is None:
            session = Session(self._lease, settings.home_files(run, self._model.context.known_tokens), options)
            self._lease.sandboxes.kept[SESSION_KEY] = session
            session.open(self._lease, stored.items if stored else [])
        session.send_input(self._lease, unread, settings.turn_options(run))
        return self._serve_codex

    def _finish(self) -> Activity | None:
        # A new session starts in a moment, so this one is kept only if it still follows running commands.
        if self._session and not self._session.exec_server.terminals:
            self._end_session()
        return super()._finish()

    def _end_session(self) -> None:
        if session := self._lease.sandboxes.kept.pop(SESSION_KEY, None):
            session.connection.close()

    # Codex asks for a call

    def _judge_requested_calls(self, writer: RunWriter, session: Session) -> None:
        requested = session.requested_calls
        session.requested_calls = []
        new_calls = []
        for rpc, invocation in requested:
            item = writer.add_item(ItemKind.CALL, step=writer.run.last_step)
            call = calls.add_call(writer, item, invocation)
            session.awaited_calls[call.id] = rpc
            new_calls.append(call)
        self._judge_calls(writer, new_calls)

    def _explain_failed_changes(self, writer: RunWriter) -> None:
        """Add a note for each file change that failed, because Codex doesn't tell its model the cause."""
        for call in self._driver.all:
            if exec_server.is_failed_change(call):
                summary = call.action.summary if call.action else "A change"
                writer.add_note(f"{summary}: {text_of(call.result)}")

    def _serve_codex(self) -> Activity | None:
        """Give Codex its new messages and results, and then listen to it until there is something to plan."""
        session = self._session
        if session is None:  # the calls of a Codex that has ended are seen to their end first
            self._driver.work()
            return self._plan_again()
        self._send_new_messages(session)  # before the results, so that the model's next request has both
        for call in self._driver.take_answered():
            session.deliver_result(call)
        self._listen_until_needed(session)
        self._has_answered = not session.turn_id
        return self._plan_again()

    def _send_new_messages(self, session: Session) -> None:
        run = self._lease.run
        if session.turn_id and (run.has_unread_input or run.has_unread_note):
            with self._lease.writing() as writer:
                unsent = [item for item in self._take_unread(writer) if item.id not in session.sent_item_ids]
            if unsent:
                session.send_input(self._lease, unsent, {})

    def _listen_until_needed(self, session: Session) -> None:
        """Return once the driver or Codex has something for `_plan`."""
        while True:
            if self._driver.is_busy and self._driver.work(POLL_SECONDS):
                return
            if self._driver.is_busy:
                session.listen(self._lease, 0)  # no output is relayed, since it may belong in a call's result
            else:
                session.exec_server.relay_output(self._lease)
                session.listen(self._lease, POLL_SECONDS)
            if session.requested_calls:
                return
            needs_plan = session.connection.model_requests or self._driver.unanswered or not session.turn_id
            if needs_plan and not self._driver.is_busy:
                return

    # Codex asks its model

    def _prepare_request(self, writer: RunWriter, session: Session) -> None:
        """Record that the model now reads the messages that Codex was sent, and store the conversation so far."""
        if self._codex_request.is_compaction:  # the request that follows it does this
            return
        sent = Item.objects.filter(id__in=session.sent_item_ids, step=None).order_by("position")
        self._mark_read(writer, list(sent))
        session.sent_item_ids = set()
        session.exec_server.denials = {}
        history.save(writer, self._codex_request.body["input"])

    @property
    def _codex_request(self) -> ModelRequest:
        """Codex's oldest request to its model."""
        assert self._session is not None
        return self._session.connection.model_requests[0]

    @cached_property
    def _guidance(self) -> Item | None:
        return guidance.latest_item(self._lease.run.id)

    def _add_guidance(self, writer: RunWriter, found: guidance.Found) -> None:
        """It has a step at once, since Codex is never sent it: we add it to each request."""
        guidance.add_item(writer, found, step=writer.run.last_step + 1)

    def _ask_model(self) -> Activity | None:
        """Make Codex's request. Codex gets the reply only after it is stored."""
        agent = self._lease.run.agent.model_copy(update={"model": self._model.name})
        request = relaying.request_for(self._codex_request, agent, self._guidance)
        if self._codex_request.is_compaction:
            return self._summarize(request, self._answer_with_summary)
        return self._ask(request)

    def _store_reply(self, writer: RunWriter, recorder: ReplyRecorder, outcome: Outcome) -> None:
        """Store the reply's text, and the conversation with it. Its calls are stored as Codex asks for them."""
        recorder.store(writer, outcome, used_call_ids=None)
        history.save(writer, [*self._codex_request.body["input"], *relaying.output_for(outcome)])

    def _after_reply(self, writer: RunWriter, outcome: Outcome) -> Activity | None:
        return partial(self._answer_codex, relaying.response_for(outcome))

    def _answer_codex(self, response: Json) -> Activity | None:
        session = self._session
        assert session is not None
        if response.get("end_turn") is False:
            self._send_new_messages(session)  # first, or Codex would ask again before it has our note
        session.connection.model_requests.popleft().answer(response)
        return self._serve_codex

    def _before_failing(self, writer: RunWriter, request: Request, error: ModelError) -> None:
        """Store the conversation without what the next Codex must not send, since it would outlive a compaction."""
        writer.flush()
        stored = history.latest(writer.run)
        if stored and stored.turn_id == writer.run.active_turn_id:
            items = relaying.fit_for_next_turn(stored.items, self._model.context, error)
            history.rewrite(writer, stored, items)
        self._end_session()

    # Compacting. Codex does that itself, and asks us for the summary.

    def _compact(self, request: Request) -> Activity | None:
        return partial(self._answer_codex, relaying.FULL_CONTEXT)

    def _answer_with_summary(self, writer: RunWriter, summary: str) -> Activity:
        writer.run.model_heard_at = None
        return partial(self._answer_codex, relaying.response_with_summary(summary))
