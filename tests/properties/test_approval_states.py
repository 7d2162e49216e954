"""One request on the real installation, under decisions, cancels and stops in any order, against a model."""

from concurrent.futures import ThreadPoolExecutor

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from apps.approvals.models import Approval
from tests.support.generated import examples
from tests.support.installation import eventually

REVIEWERS = ["reviewer", "admin"]
REFUSED = {"author": 403, "operator": 403, "teammate": 404}


class Request(RuleBasedStateMachine):
    def __init__(self, cast, server, reached):
        super().__init__()
        self.cast = cast
        self.server = server
        self.reached = reached
        self.handle = None

    @initialize(needed=st.sampled_from([2, 1]))
    def ask(self, needed):
        self.cast.set_policy(approvals_required=needed, rehearsal=False)
        self.handle = self.cast.author.start("!echo ran >> count")
        self.approval = self.handle.pending()
        self.needed = needed
        self.status = "pending"
        self.deciders = set()

    def expect(self, name, choice):
        """Apply a decision with the right digest to the model, and return the HTTP status that it should get."""
        if self.status != "pending" or name in self.deciders:
            return 409
        self.deciders.add(name)
        if choice == "deny":
            self.status = "denied"
        elif len(self.deciders) == self.needed:
            self.status = "approved"
        return 200

    def send(self, name, choice="approve", **fields):
        return getattr(self.cast, name).decide(self.approval, choice, **fields).status_code

    @rule(name=st.sampled_from(REVIEWERS), choice=st.sampled_from(["approve", "approve", "deny"]))
    def decide(self, name, choice):
        assert self.send(name, choice) == self.expect(name, choice)

    @rule(name=st.sampled_from(REVIEWERS))
    def approve_twice_at_once(self, name):
        with ThreadPoolExecutor(2) as pool:
            replies = pool.map(getattr(self.cast, name).decide, [self.approval] * 2)
        assert sorted(reply.status_code for reply in replies) == [self.expect(name, "approve"), 409]

    @rule(name=st.sampled_from(REVIEWERS), choice=st.sampled_from(["approve", "deny"]))
    def decide_on_another_digest(self, name, choice):
        assert self.send(name, choice, digest=self.approval["digest"][::-1]) == 409

    @rule(name=st.sampled_from(list(REFUSED)))
    def approve_without_the_right(self, name):
        assert self.send(name) == REFUSED[name]

    @rule(how=st.sampled_from(["cancelled", "stopped", "expired"]))
    def end(self, how):
        if self.status == "approved":
            self.handle.wait()  # or whether it runs at all would be a race
        if how == "cancelled":
            self.handle.cancel()
        elif how == "stopped":
            assert self.cast.operator.post(f"/runs/{self.handle.id}/stop", reason="A test").status_code == 200
            assert self.cast.operator.post(f"/runs/{self.handle.wait('stopped').id}/resume").status_code == 200
        else:
            self.server.sql("UPDATE approvals_approval SET expires_at = created_at WHERE id = %s", self.approval["id"])
            assert self.send("reviewer") == 409  # also before the sweep has closed it
            eventually(lambda: not self.stored().is_pending)
        if self.status == "pending":
            self.status = "expired" if how == "expired" else "cancelled"

    def stored(self):
        return Approval.objects.get(run_id=self.handle.id)

    def executions(self):
        count = self.server.workspace(self.handle.id) / "count"
        return len(count.read_text().split()) if count.exists() else 0

    def allowed_executions(self):
        return 1 if self.status == "approved" else 0

    @invariant()
    def it_is_as_the_model_says(self):
        stored = self.stored()
        assert stored.status == self.status
        deciders = sorted(stored.decisions.values_list("reviewer__username", flat=True))
        assert deciders == sorted(getattr(self.cast, name).name for name in self.deciders)
        assert self.executions() <= self.allowed_executions()

    def teardown(self):
        """Whatever came before, both reviewers approve. That ends a pending request, and changes no other."""
        if self.handle is None or self.stored().status != self.status:  # it has failed already
            return
        for name in REVIEWERS:
            self.decide_on_another_digest(name, "approve")
            self.decide(name, "approve")
            self.it_is_as_the_model_says()
        self.handle.wait()
        assert self.executions() == self.allowed_executions()
        assert bool(self.stored().used_at) == (self.status == "approved")
        self.reached.add((self.needed, self.status))


def test_a_request_ends_once_and_runs_only_with_enough_approvals(cast, server):
    cast.author = cast.add("author", "member", "reviewer")
    reached = set()
    run_state_machine_as_test(
        lambda: Request(cast, server, reached), settings=examples(12, cost=100, stateful_step_count=6)
    )
    assert {(1, "approved"), (2, "approved")} <= reached
    assert {status for _, status in reached} == {"approved", "denied", "cancelled", "expired"}
