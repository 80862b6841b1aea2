"""Whether a call may start. Every start asks this, whoever began the call and however often.

The gate gathers a call's facts. The store adds what others can change, and asks in the transaction
that commits the start. So a new reason to stop a call is a field and a line here.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from signoff.core import policy, results
from signoff.core.cautions import words
from signoff.core.results import Result
from signoff.core.rules import Read, Ruling, Then
from signoff.core.state import Crashed, Declaration, Declined, InDoubt, remedy
from signoff.events import Caution, RequestClosed, RequestOpened


@dataclass(frozen=True)
class CallFacts:
    """What the call's own rows, its tool's code and earlier calls say.

    Attributes:
        tool: None if there is no such tool, or a deploy has removed it.
        doubt: Set if it has started before, with no result. Then the rest is not gathered: by now
            its guard might say "already paid".
        started: It has run as far as a question, and goes on with the answer.
        refusal: Why its arguments, its guard or the holder of its `once=` name stand in its way.
        misfit: Its arguments don't fit the schema, so a server may read them as no rule would.
        wants_approval: The tool's own policy asks for one.
        waivable: An `allow` rule may do away with that.
        inherited: For a reversal, what rules asked of its original.
        signers: Who has approved it.
        approved: The request that they signed.
        stale: Its arguments, or a fresh summary, are no longer what they approved.
        rivals_shown: The near names that they were told of.
        unknown_twin: The key of an equal call that may or may not have happened.
        last_denied: The key of a call of this tool that was denied since the user last wrote.
        denied_twin: That denial, if the call was equal to this one.
        earlier_unread: The last three are left empty until the store finds such a call.
        origins: Of its values. They are traced only once the store has said that a rule needs them.
        read: What `Rules.read` has made of large arguments, before any lock was taken.
    """

    tool: Declaration | None
    doubt: InDoubt | None = None
    started: bool = False
    refusal: Result | None = None
    misfit: bool = False
    wants_approval: bool = False
    waivable: bool = False
    inherited: Sequence[Ruling] = ()
    signers: Sequence[str] = ()
    approved: RequestOpened | None = None
    stale: bool = False
    rivals_shown: Collection[str] = ()
    unknown_twin: str | None = None
    last_denied: str | None = None
    denied_twin: RequestClosed | None = None
    earlier_unread: bool = False
    origins: Mapping[str, Sequence[str]] | None = None
    read: Read = field(default_factory=dict)


@dataclass(frozen=True)
class Around:
    """What others can change under a call.

    Attributes:
        rivals: The keys of the calls that hold `once=` names which are nearly its own.
        unanswered: The number of a message of the user's that has had no reply yet.
        rulings: What the tenant's rules and limits say of it, in their `version`.
        groups: Its signers', as they are now. One whose standing approval has ended is left out.
    """

    rivals: Sequence[str] = ()
    unanswered: int = 0
    rulings: Sequence[Ruling] = ()
    version: int | None = None
    paused: bool = False
    groups: policy.Groups = field(default_factory=dict)


@dataclass(frozen=True)
class Allow:
    """`afresh` says that no earlier start has acted, whatever doubt the call was in."""

    afresh: bool = False
    rulings: Sequence[Ruling] = ()


@dataclass(frozen=True)
class Ask:
    """It needs an approval.

    Attributes:
        cautions: The gate's own doubts, and the rules that could not be evaluated.
        own: It needs the tool's own approvers, whatever rules ask.
        doubted: The gate has a doubt other than its `rivals`.
        lapses: Why the approval that it had is not enough, unless that is only `stale`.
    """

    cautions: Sequence[Caution] = ()
    rivals: Sequence[str] = ()
    rulings: Sequence[Ruling] = ()
    own: bool = True
    version: int | None = None
    doubted: bool = False
    lapses: Sequence[Caution] = ()

    @property
    def may_be_signed_ahead(self) -> bool:
        """Whether there is nothing in it that a person must see."""
        return not self.cautions and not any(each.by_sight for each in self.rulings)


@dataclass(frozen=True)
class AskOutcome:
    """It may have acted, so it is never blocked. A person says whether it runs again."""

    reason: str
    rulings: Sequence[Ruling] = ()
    version: int | None = None


@dataclass(frozen=True)
class Block:
    result: Result
    rulings: Sequence[Ruling] = ()
    version: int | None = None


@dataclass(frozen=True)
class Hold:
    """It waits for the reply to the user's `message`, or is `paused`. It loses nothing."""

    message: int = 0
    paused: bool = False


Verdict = Allow | Ask | AskOutcome | Block | Hold


def clearance(call: CallFacts, around: Around) -> Verdict:
    verdict = _again(call.doubt, call.tool) if call.doubt else _first(call, around)
    if isinstance(verdict, Allow | Ask) and (blocks := _saying("block", around.rulings)):
        return _blocked(call, blocks, around.version)
    if isinstance(verdict, Allow) and call.tool and call.tool.writes:
        if around.unanswered:
            return Hold(around.unanswered)
        if around.paused:
            return Hold(paused=True)
    return verdict


def fate(verdict: Verdict) -> Then:
    return "block" if isinstance(verdict, Block) else "ask" if isinstance(verdict, Ask) else "allow"


def _first(call: CallFacts, around: Around) -> Allow | Ask | Block:
    if call.refusal:
        return Block(call.refusal)
    if call.denied_twin and not call.signers:
        return Block(results.refused(call.denied_twin, again=True))
    asks = [] if call.started else [*call.inherited, *_saying("ask", around.rulings)]
    allows = _saying("allow", around.rulings) if call.waivable or not call.wants_approval else []
    wanted = call.wants_approval and not allows
    lapses = list(_lapses(call, around, asks, wanted)) if call.signers else []
    if call.signers and not (call.stale or lapses):
        named = (
            [Ruling(n.name, "ask", n.groups) for n in call.approved.rules] if call.approved else []
        )
        return Allow(rulings=[*named, *asks])
    cautions = _doubts(call)
    doubted = bool(cautions)
    own = (
        wanted or doubted or bool(around.rivals or (call.approved and call.approved.own_approvers))
    )
    if not (own or asks or call.signers):
        return Allow(rulings=allows)
    if around.rivals:
        cautions.append(Caution(code="near_name"))
    cautions += map(_unclear, filter(lambda each: each.problem, asks))
    return Ask(cautions, around.rivals, asks, own, around.version, doubted, lapses)


def _doubts(call: CallFacts) -> list[Caution]:
    doubts = []
    if call.unknown_twin:  # A model that is told `unknown` may call again, under a new key.
        doubts.append(Caution(code="unknown_twin", names=[call.unknown_twin]))
    if call.last_denied:  # Or 680 would come back as twice 340.
        doubts.append(Caution(code="denied", names=[call.last_denied]))
    return doubts


def _lapses(call: CallFacts, around: Around, asks: list[Ruling], wanted: bool) -> Iterator[Caution]:
    """What is asked today that its approval does not answer, since a stricter rule binds it too."""
    if not set(around.rivals) <= set(call.rivals_shown):
        yield Caution(code="new_near_name")
    if (approved := call.approved) is None or call.started:
        return
    if approved.signed_ahead and (_doubts(call) or policy.shortfall(approved, around.groups)):
        ended = [name for name in approved.signed_ahead if name not in around.groups]
        yield Caution(code="standing_ended", names=ended or list(approved.signed_ahead))

    def answers(ask: Ruling) -> bool:
        if ask.name not in approved.reasons and (ask.by_sight or approved.signed_ahead):
            return False
        return policy.answers(approved, ask.groups, around.groups)

    if unanswered := [ask.name for ask in asks if not answers(ask)]:
        yield Caution(code="new_rule", names=list(dict.fromkeys(unanswered)))
    if wanted and not approved.own_approvers:
        yield Caution(code="new_approvers")


def _again(doubt: InDoubt, tool: Declaration | None) -> Allow | AskOutcome | Block:
    reason = doubt.reason
    match doubt.finding:
        case _ if doubt.changed:
            reason = "An earlier start never finished, and the tool's parameters have changed."
        case None if remedy(doubt, tool) == "repeat":
            return Allow()
        case Crashed(reason=why):
            reason += f" {why}"
        case Declined(reason=why) if doubt.outstanding:
            # "It didn't happen" is only "not yet" while something may still act.
            reason += f" reconcile= says that it has not happened ({why.rstrip('.')}),"
            reason += " but it still may."
        case Declined(result):
            return Allow(afresh=True) if tool and doubt.tries <= tool.retries else Block(result)
    # A write never gets a plain error: the model would call again, under a new key.
    return Block(results.failed(reason)) if doubt.effect == "read" else AskOutcome(reason)


def _blocked(call: CallFacts, blocks: list[Ruling], version: int | None) -> AskOutcome | Block:
    names = " and ".join(repr(each.name) for each in blocks)
    unclear = "".join(f" {words(_unclear(each))}" for each in blocks if each.problem)
    if not (call.doubt or call.started):
        return Block(results.blocked(f"It is blocked by {names}.{unclear}"), blocks, version)
    so_far = call.doubt.reason if call.doubt else "It had run as far as its question."
    reason = f"{so_far} It cannot start again while it is blocked by {names}.{unclear}"
    if (call.doubt.effect if call.doubt else call.tool and call.tool.effect) == "read":
        return Block(results.failed(reason), blocks, version)
    return AskOutcome(reason, blocks, version)


def _unclear(ruling: Ruling) -> Caution:
    return Caution(code="unclear", names=[ruling.name], detail=ruling.problem or "")


def _saying(then: Then, rulings: Sequence[Ruling]) -> list[Ruling]:
    return [each for each in rulings if each.then == then]
