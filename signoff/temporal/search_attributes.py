"""Whether the server has signoff's search attributes. A run works without them."""

import time

from temporalio.client import Client
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes
from temporalio.service import RPCError, RPCStatusCode

from signoff.temporal.constants import AGENT_ATTRIBUTE, WAITING_ATTRIBUTE
from signoff.temporal.rpc import RPC_TIMEOUT

_RECHECK_SECONDS = 60


class SearchAttributes:
    def __init__(self, temporal: Client) -> None:
        self._temporal = temporal
        self._exist = False
        self._known_until = 0.0

    async def exist(self) -> bool:
        # Asked through a query, since Temporal Cloud doesn't let a worker list them.
        if time.monotonic() > self._known_until:
            query = f"WorkflowId = '-' AND {AGENT_ATTRIBUTE} = '-' AND {WAITING_ATTRIBUTE} = true"
            try:
                await self._temporal.count_workflows(query, rpc_timeout=RPC_TIMEOUT)
                self._exist = True
            except RPCError as error:
                if error.status == RPCStatusCode.INVALID_ARGUMENT:
                    self._exist = False
            self._known_until = time.monotonic() + _RECHECK_SECONDS
        return self._exist


def of_new_run(agent: str) -> TypedSearchAttributes:
    return TypedSearchAttributes(
        [
            SearchAttributePair(SearchAttributeKey.for_keyword(AGENT_ATTRIBUTE), agent),
            SearchAttributePair(SearchAttributeKey.for_bool(WAITING_ATTRIBUTE), False),
        ]
    )
