"""Whether a call may start. Every start asks this, whoever began the call and however often.

The gate gathers a call's facts and asks. The store asks again in the transaction that commits the
start, with what can have changed since. So a new reason to stop a call is a field and a line here.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from signoff.core import results
from signoff.core.results import Result
from signoff.core.state import Crashed, Declaration, Declined, InDoubt, remedy
from signoff.events import RequestClosed


@dataclass(frozen=True)
class CallFacts:
    """What the call's own rows, its tool's code and earlier calls say.

    Attributes:
        tool: None if there is no such tool, or a deploy has removed it.
        doubt: Set if it has started before, with no result. Then the rest is not gathered: by now
            its guard might say "already paid".
        refusal: Why its arguments, its guard or the holder of its `once=` name stand in its way.
        wants_approval: The tool's own policy asks for one.
        signers: Who has approved it.
        stale: Its arguments, or a fresh summary, are no longer what they approved.
        rivals_shown: The near names that they were told of.
        unknown_twin: The key of an equal call that may or may not have happened.
        last_denied: The key of a call of this tool that was denied since the user last wrote.
        denied_twin: That denial, if the call was equal to this one.
    """

    tool: Declaration | None
    doubt: InDoubt | None = None
    refusal: Result | None = None
    wants_approval: bool = False
    signers: Sequence[str] = ()
    stale: bool = False
    rivals_shown: Collection[str] = ()
    unknown_twin: str | None = None
    last_denied: str | None = None
    denied_twin: RequestClosed | None = None


@dataclass(frozen=True)
class Around:
    """What others can change under a call.

    Attributes:
        rivals: The keys of the calls that hold `once=` names which are nearly its own.
        unanswered: The number of a message of the user's that has had no reply yet.
    """

    rivals: Sequence[str] = ()
    unanswered: int = 0


@dataclass(frozen=True)
class Allow:
    """`afresh` says that no earlier start has acted, whatever doubt the call was in."""

    afresh: bool = False


@dataclass(frozen=True)
class Ask:
    """It needs an approval. `reasons` are those beyond the tool's own policy."""

    reasons: Sequence[str] = ()
    rivals: Sequence[str] = ()


@dataclass(frozen=True)
class AskOutcome:
    """It may have acted, so it is never blocked. A person says whether it runs again."""

    reason: str


@dataclass(frozen=True)
class Block:
    result: Result


@dataclass(frozen=True)
class Hold:
    """Not until the user's message with this number has had its reply. It loses nothing."""

    message: int


Verdict = Allow | Ask | AskOutcome | Block | Hold


def clearance(call: CallFacts, around: Around) -> Verdict:
    verdict = _again(call.doubt, call.tool) if call.doubt else _first(call, around)
    if isinstance(verdict, Allow) and around.unanswered and call.tool and call.tool.writes:
        return Hold(around.unanswered)
    return verdict


def _first(call: CallFacts, around: Around) -> Allow | Ask | Block:
    if call.refusal:
        return Block(call.refusal)
    reasons = []
    if call.unknown_twin:  # A model that is told `unknown` may call again, under a new key.
        reasons.append(f"The same call, {call.unknown_twin}, may or may not have happened.")
    if call.last_denied:  # Or 680 would come back as twice 340.
        reasons.append(f"Another call of this tool, {call.last_denied}, was denied.")
    if around.rivals:
        reasons.append("Its name is nearly that of another action, so it may be a duplicate.")
    if call.signers:
        stands = not call.stale and set(around.rivals) <= set(call.rivals_shown)
        return Allow() if stands else Ask(reasons, around.rivals)
    if call.denied_twin:
        return Block(results.refused(call.denied_twin, again=True))
    return Ask(reasons, around.rivals) if reasons or call.wants_approval else Allow()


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
