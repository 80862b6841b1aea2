"""Racing attempts, crashes, decisions, callbacks and deploys in any order, on the real store."""

import random
from contextlib import closing, suppress
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from signoff.core import results, state
from signoff.core.clearance import Allow, Around, Ask, AskOutcome, Block, CallFacts, clearance
from signoff.define import inputs
from signoff.gate.result_json import result_of
from signoff.store import Db, RunTx
from signoff.store.calls import call_ends, calls, claims, requests, starts
from signoff.store.calls.requests import NewRequest
from signoff.store.db import engine, identity
from signoff.store.db.transaction import Superseded
from signoff.store.runs import runs

EFFECTS = st.sampled_from(["write", "idempotent", "read"])
PAID = state.Returned(result_of("Paid."))
DECLINED = state.Declined(results.tool_error("No.", False), "No.")
REPLY_LOST, REQUEST_LOST = state.Crashed("It raised after."), state.Crashed("It raised before.")
PENDING, QUESTION = state.Deferred(60), state.Question("Why?")
OUTCOMES = st.sampled_from([REQUEST_LOST, REPLY_LOST, PENDING, PAID, DECLINED, QUESTION])
MOVES = st.sampled_from([6, 4, 5, 2, 1, 3])
RETRIES = 2


class Life(RuleBasedStateMachine):
    database = None

    def __init__(self):
        super().__init__()
        self.connection = self.database.connect()
        self.connection.exec_driver_sql("BEGIN")
        identity.create(Db(self.connection))
        runs.create(Db(self.connection), "r", "n", inputs.parse({"agent": "a", "input": "hi"}))
        self.key = self.write(calls.propose_direct, 1, "pay", "{}").key
        self.rival = self.write(calls.propose_direct, 2, "pay", "{}").key
        self.attempts, self.made = {}, set()
        self.acted = {}  # The effect of each start that has acted or left a job, by its number.
        self.restarts, self.starts_when_parked = 0, None
        self.starts = []  # The effect that each was declared with.
        self.approved, self.reruns, self.answers = False, 0, 0

    def teardown(self):
        self.connection.close()

    def write(self, change, *args, **kwargs):
        with self.connection.begin_nested():  # A superseded write is rolled back whole.
            tx = RunTx(self.connection, "r")
            result = change(tx, *args, **kwargs)
            tx.save()
        return result

    @initialize(risky=st.booleans(), reconciles=st.booleans(), contested=st.integers(0, 3))
    def define(self, risky, reconciles, contested):
        self.risky, self.reconciles = risky, reconciles
        if contested == 3:
            self.write(calls.claim, self.row(self.rival), "invoice")

    def row(self, key=None):
        return calls.find(Db(self.connection), key or self.key)

    @precondition(lambda self: self.starts_when_parked)
    @rule(outcome=st.sampled_from([DECLINED, PAID]))
    def call_back(self, outcome):
        """Like a body's `ToolError`, a failure is true of the latest start."""
        if outcome == DECLINED and not self.row().status:
            self.acted.pop(len(self.starts), None)
        self.write(call_ends.complete, self.key, outcome, "bank")

    @rule(decision=st.sampled_from(["approved"] * 3 + ["denied", "answered", "expired"]))
    def decide(self, decision):
        for opened in requests.open_in(Db(self.connection), "r"):
            if opened.kind == "question":
                decision, self.answers = "answered", self.answers + 1
            elif decision == "answered" and opened.kind == "approval":
                continue
            text = "Yes." if decision == "answered" else None
            self.write(requests.close, opened.request, decision, by="lisi", text=text)
            self.approved |= (opened.kind, decision) == ("approval", "approved")
            self.reruns += (opened.kind, decision) == ("outcome", "approved")

    @rule(
        worker=st.integers(0, 2), effect=EFFECTS, count=MOVES, outcome=OUTCOMES, dies=st.booleans()
    )
    def work(self, worker, effect, count, outcome, dies):
        """A worker, deployed with this effect, makes some writes, and then stalls or dies."""
        tool = state.Declaration(effect, RETRIES, reconciles=self.reconciles)
        attempt = self.attempts.pop(worker, None) or self.attempt(tool)
        self.outcome = outcome
        with suppress(Superseded, StopIteration):
            for _ in range(count):
                next(attempt)
            if not dies:
                self.attempts[worker] = attempt

    def attempt(self, tool):
        """One pass as the gate makes it. Others may change the call wherever it yields."""
        stored = calls.load(Db(self.connection), "r", self.key)
        yield
        row = stored.call
        match found := stored.state:
            case state.Refused(result):
                self.write(call_ends.finish, row, result)
            case state.Supplied(text):
                self.write(call_ends.finish, row, result_of(text))
            case state.Parked():
                yield from self.ended(row, tool, state.Crashed("Late.", "job"))
            case state.Ready():
                signers = ["lisi"] if stored.approval else []
                facts = CallFacts(tool, wants_approval=self.risky, signers=signers)
                if tool.writes:
                    taken = self.write(calls.claim, row, "invoice")
                    if isinstance(taken, state.Duplicate):
                        taken, facts = row, replace(facts, refusal=results.blocked("Held."))
                    row = taken
                    yield
                yield from self.clear(row, facts)
            case state.InDoubt() if state.remedy(found, tool) == "reconcile":
                # It tells the truth, but knows nothing of a job that the call was parked for.
                finding = PAID if self.acted and not self.starts_when_parked else DECLINED
                finding = REPLY_LOST if self.outcome == REPLY_LOST else finding
                row = self.write(calls.note_finding, row, finding)
                yield
                if finding == PAID:
                    self.write(call_ends.finish, row, PAID.result)
                else:
                    yield from self.clear(row, CallFacts(tool, replace(found, finding=finding)))
            case state.InDoubt():
                yield from self.clear(row, CallFacts(tool, found))

    def clear(self, row, facts):
        self.made.add((type(verdict := clearance(facts, Around())), bool(facts.doubt)))
        match verdict:
            case Allow(afresh):
                row = self.write(starts.start, row, facts, {})
                effect, outcome = facts.tool.effect, self.outcome
                self.starts.append(effect)
                self.restarts += afresh
                if effect != "read" and outcome in (PAID, REPLY_LOST, PENDING):
                    self.acted[len(self.starts)] = effect
                if effect == "write" and outcome == QUESTION:
                    outcome = state.Crashed("A plain write cannot ask.")
                yield
                yield from self.ended(row, facts.tool, outcome)
            case Ask():
                self.ask(row, "approval")
            case AskOutcome():
                self.ask(row, "outcome")
            case Block(result):
                self.write(call_ends.finish, row, result)

    def ended(self, row, tool, outcome):
        match state.counted(outcome, row.effect, row.earlier_doubt):
            case state.Returned(result):
                self.write(call_ends.record_return, self.key, row.version, result)
            case state.Declined(result):
                self.write(call_ends.finish, row, result)
            case state.Question():
                self.ask(self.write(calls.take_back_start, row), "question")
            case state.Deferred():
                if not self.write(calls.park, row, 1e9).status and not self.starts_when_parked:
                    self.starts_when_parked = len(self.starts)
            case state.Crashed(reason, outstanding):
                row = self.write(calls.note_doubt, row, reason, outstanding)
                yield
                if not state.remedy(doubt := calls.in_doubt_of(row), tool):
                    yield from self.clear(row, CallFacts(tool, doubt))

    def ask(self, row, kind):
        self.write(requests.open, row, NewRequest(kind, {}, ""), False)

    @invariant()
    def keeps_its_promises(self):
        self.never_starts_unapproved()
        self.never_starts_twice()
        self.only_a_person_starts_it_again_after_pending()
        self.holds_its_name_exactly_while_it_may_act_or_have_acted()
        self.retries_are_bounded()

    def never_starts_unapproved(self):
        assert not self.starts or self.approved or not self.risky

    def never_starts_twice(self):
        """After a plain write, only a person, or word that it did not act, allows another."""
        if "write" in self.starts:
            since = self.starts[self.starts.index("write") :]
            assert len(since) <= 1 + self.reruns + self.answers + self.restarts
            assert since.count("write") <= 1 + self.reruns + self.restarts
            assert list(self.acted.values()).count("write") <= 1 + self.reruns

    def only_a_person_starts_it_again_after_pending(self):
        if self.starts_when_parked:
            assert len(self.starts) - self.starts_when_parked <= self.reruns + self.answers

    def holds_its_name_exactly_while_it_may_act_or_have_acted(self):
        row, held = self.row(), claims.of_call(Db(self.connection), self.key)
        if row.once and (self.acted or not row.status):
            assert held
        if row.status and not self.starts:
            assert not held
        if self.row(self.rival).once:
            assert not held and self.starts[:1] in ([], ["read"])

    def retries_are_bounded(self):
        assert len(self.starts) <= 1 + RETRIES + self.reruns + self.answers


@pytest.fixture(autouse=True)
def database(tmp_path):
    Life.database = engine.create(f"sqlite:///{tmp_path}/signoff.db")
    engine.upgrade(Life.database)
    yield
    Life.database.dispose()


def test_a_call_never_starts_twice_and_never_starts_unapproved():
    run_state_machine_as_test(
        Life,
        settings=settings(
            derandomize=True,
            database=None,
            deadline=None,
            max_examples=150,
            stateful_step_count=25,
            suppress_health_check=list(HealthCheck),
        ),
    )


def test_the_same_holds_in_long_lives():
    """Hypothesis favours short lives, which seldom get as far as a doubt after a `Pending`."""
    made = set()
    for seed in range(200):
        pick, life = random.Random(seed).choice, Life()
        with closing(life.connection):
            life.define(pick([False, False, True]), pick([False, True, True]), pick([0] * 9 + [3]))
            usual = pick(["write", "write", "idempotent"])
            while not life.row().status:
                effect = pick([usual] * 10 + ["write", "idempotent", "read"])
                outcome = pick([REQUEST_LOST, REPLY_LOST, PENDING] * 3 + [PAID, DECLINED, QUESTION])
                life.work(pick([0, 1]), effect, pick([1, 2, 9, 9]), outcome, pick([False, True]))
                life.decide(pick(["approved"] * 3 + ["denied"]))
                if life.starts_when_parked and pick([False] * 5 + [True]):
                    life.call_back(pick([PAID, DECLINED]))
                life.keeps_its_promises()
        made |= life.made
    first, again = (Allow, Ask, Block), (Allow, AskOutcome, Block)
    assert made == {(each, False) for each in first} | {(each, True) for each in again}
