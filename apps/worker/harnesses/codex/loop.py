"""The harness that lets the real Codex drive. Its model requests and its actions all come through here."""

from django.db.models import Q

from apps.llm.choice import model_for
from apps.llm.conversation import ModelError, Reply, Request, Text, present
from apps.runs import calls
from apps.runs.content import text_of
from apps.runs.models import Item, ItemKind, ToolCall
from apps.runs.selectors import model_calls_of
from apps.runs.turns import requeue
from apps.runs.writer import RunWriter
from apps.sealing import keys
from apps.vault.selectors import known_secrets
from apps.worker.calls.running_call import WaitLimits
from apps.worker.harnesses.billing import Bill
from apps.worker.harnesses.codex import exec_server, history, settings
from apps.worker.harnesses.codex.connection import CodexEnded, Json
from apps.worker.harnesses.codex.session import TICK_SECONDS, Session
from apps.worker.harnesses.compaction import CHARS_PER_TOKEN
from apps.worker.harnesses.loop import Activity, ModelLoop
from apps.worker.harnesses.lost_replies import counting_lost_replies
from apps.worker.harnesses.replies import ReplyRecorder, SilentRecorder
from apps.worker.host.lease import Lease
from apps.worker.host.local_host import local_host

KEPT_AS = "codex"
MAX_CRASHES = 2  # in one task
PASSED_HEADERS = ("x-codex-", "x-openai-", "openai-beta", "originator", "session-id", "user-agent")


class CodexLoop(ModelLoop):
    def __init__(self, lease: Lease) -> None:
        super().__init__(lease)
        self._model = model_for(self._endpoint, self._model_name)
        self._crashes = 0

    @property
    def _session(self) -> Session | None:
        return self._lease.sandboxes.kept.get(KEPT_AS)

    def run(self) -> None:
        if self._session and self._session.turn_id:  # it may call a server's tool at any moment
            self._toolbox.load()
        while True:
            try:
                return super().run()
            except CodexEnded:
                complaints = str(self._session.connection.complaints) if self._session else ""
                self._end_session()
                if (crashes := self._crashes + 1) > MAX_CRASHES:
                    raise ModelError("server_error", f"Codex keeps ending. {complaints}".strip()) from None
                self._crashes = crashes
                self._lease.sandboxes.freeze.hand_over(self._lease, local_host())
            except ModelError:
                self._end_session()
                raise

    def _take_over(self, writer: RunWriter) -> None:
        run, session = writer.run, self._session
        if session and not (
            session.connection.is_alive and session.is_open and session.turn_id in ("", run.active_turn_id)
        ):
            self._end_session()  # it ended, or its turn was cancelled
        self._lease.sandboxes.secrets.learn(known_secrets(run.project_id))
        open_or_owed = Q(is_answered=False) | Q(id__in=list(self._session.waiting) if self._session else [])
        found = model_calls_of(run.id).filter(open_or_owed).order_by("item__position")
        self._driver = self._new_driver()  # after a crash of Codex, the old one is out of date
        self._driver.take_over(writer, found)
        if self._session and set(self._session.waiting) - {call.id for call in self._driver.all}:
            self._end_session()  # the commit that would have stored what it asked for failed
        sent_ids = self._session.sent_ids if self._session else ()
        run.has_unread_input |= run.item_set.filter(kind=ItemKind.USER, step=None).exclude(id__in=sent_ids).exists()
        self._has_answered = not (self._session and self._session.turn_id) and history.has_answered(run)

    def _wait_limits(self, call: ToolCall) -> WaitLimits:
        return exec_server.wait_limits_for(call)

    def _plan(self, writer: RunWriter) -> Activity | None:
        session = self._session
        if session and session.wishes:
            self._judge_wishes(writer, session)
        self._advance_calls(writer)
        for call in filter(exec_server.needs_explaining, self._driver.all if session else ()):
            writer.add_note(f"{call.action.summary if call.action else 'A change'}: {text_of(call.result)}")
        if self._driver.is_busy or (session and any(call.is_answered for call in self._driver.all)):
            return self._attend
        is_asking = session and session.connection.model_requests
        if self._driver.needs_another_task or (self._lease.is_wanted_back and (is_asking or not session)):
            requeue(writer)
            return None
        if self._driver.unanswered and not is_asking:
            return self._wait(writer)
        if not self._toolbox.is_loaded:
            return self._load_tools
        if self._has_answered and not writer.run.has_unread_input:
            return self._finish
        if not (session and session.turn_id):
            return self._begin_turn(writer)
        if not is_asking:
            return self._attend
        if not self._begin_step(writer):
            self._end_session()
            return None
        self._mark_read(writer, list(Item.objects.filter(id__in=session.sent_ids, step=None).order_by("position")))
        session.sent_ids, session.exec_server.denials = set(), {}
        if not (asked := session.connection.model_requests[0]).is_compaction:
            history.save(writer, asked.body["input"])
        return self._ask_model

    def _begin_turn(self, writer: RunWriter) -> Activity:
        run, toolbox = writer.run, self._toolbox
        options = settings.thread_options(run, writer.boundary, toolbox.beyond_the_sandbox, toolbox.outages)
        if self._session and self._session.options != options:
            self._end_session()
        earlier = None if self._session else history.latest(run)
        if earlier and (lost := history.what_was_lost(run, earlier)):
            writer.add_note(lost)
        unread, self._has_answered = self._take_unread(writer), False

        def begin() -> Activity:
            if (session := self._session) is None:
                files = settings.home_files(run, self._budget.price.context_tokens if self._budget.price else None)
                session = self._lease.sandboxes.kept[KEPT_AS] = Session(self._lease, files, options)
                session.open(self._lease, earlier.items if earlier else [])
            session.say(self._lease, unread, settings.turn_options(run))
            return self._attend

        return begin

    def _judge_wishes(self, writer: RunWriter, session: Session) -> None:
        wishes, session.wishes, new = session.wishes, [], []
        for rpc, invocation in wishes:
            item = writer.add_item(ItemKind.CALL, step=writer.run.last_step)
            new.append(call := calls.add_call(writer, item, invocation))
            session.waiting[call.id] = rpc
        self._judge_calls(writer, new)

    def _attend(self) -> Activity | None:
        """Until there is something to record."""
        if (session := self._session) is None:  # the calls of a Codex that has ended are seen to their end first
            self._driver.work()
            return self._plan_again()
        self._steer(session)
        for call in self._driver.take_answered():
            session.deliver(call)
        while not (self._driver.is_busy and self._driver.work(TICK_SECONDS)):
            if not self._driver.is_busy:  # else the output may be a call's to take
                session.exec_server.relay_output(self._lease)
            session.listen(self._lease, 0 if self._driver.is_busy else TICK_SECONDS)
            is_free = not self._driver.is_busy
            if session.wishes or (
                is_free and (session.connection.model_requests or self._driver.unanswered or not session.turn_id)
            ):
                break
        self._has_answered = not session.turn_id
        return self._plan_again()

    def _steer(self, session: Session) -> None:
        """Before the results go back, so that the model's next request has both."""
        run = self._lease.run
        if session.turn_id and (run.has_unread_input or run.has_unread_note):
            with self._lease.writing() as writer:
                unread = [item for item in self._take_unread(writer) if item.id not in session.sent_ids]
            if unread:
                session.say(self._lease, unread, {})

    def _ask_model(self) -> Activity | None:
        session, run = self._session, self._lease.run
        assert session is not None
        asked = session.connection.model_requests[0]
        headers = {name: value for name, value in asked.headers.items() if name.startswith(PASSED_HEADERS)}
        request = Request(run.agent, "", [], [], body=(body := self._vetted(asked.body)), headers=headers)
        recorder = (SilentRecorder if asked.is_compaction else ReplyRecorder)(self._lease)
        bill = Bill(self._lease, self._budget.price, recorder, len(str(body)) // CHARS_PER_TOKEN)
        with counting_lost_replies(self._lease), bill.also_if_abandoned():
            reply = self._model.reply(request, recorder)
            with self._lease.writing() as writer:
                bill.settle(writer, reply)
                writer.run.model_heard_at = None
                if not asked.is_compaction:
                    _store(writer, recorder, reply, body["input"])
        session.connection.model_requests.popleft().answer(reply.response)
        return self._attend

    def _vetted(self, body: Json) -> Json:
        """The run pays for its own model and tier, and the provider is to keep nothing."""
        run = self._lease.run
        ours = {
            "model": self._model_name,
            "store": False,
            "prompt_cache_key": keys.load(run.id).digest(b"prompt cache"),
        }
        body.pop("service_tier", None)
        return body | ours | present(service_tier=run.agent.service_tier)

    def _finish(self) -> Activity | None:
        if self._session and not self._session.exec_server.terminals:  # a new one starts in a moment
            self._end_session()
        return super()._finish()

    def _end_session(self) -> None:
        if session := self._lease.sandboxes.kept.pop(KEPT_AS, None):
            session.connection.close()


def _store(writer: RunWriter, recorder: ReplyRecorder, reply: Reply, asked: list[Json]) -> None:
    """Its calls reach the transcript as Codex carries them out."""
    output = reply.response["output"]
    texts = {slot: each for slot, each in reply.outputs.items() if isinstance(each, Text)}
    recorder.store(writer, Reply(dict(texts)), set(), goes_on=any(item["type"].endswith("_call") for item in output))
    history.save(writer, [*asked, *output])
