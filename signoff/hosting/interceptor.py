"""What a worker does around each step: it may hand it over, checks its store, and traces it.

A worker must keep away from runs that another store holds, or it would repeat their actions.
A workflow's memo names its store. The client writes it, or else the first worker to begin the run.
Each step gets it as a header, which costs no call to Temporal and leaves the step's arguments be.
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from temporalio import activity, worker, workflow
from temporalio.api.common.v1 import Payload
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput

from signoff.errors import StoreUnavailable
from signoff.hosting import history
from signoff.hosting.handover import Handover, Work
from signoff.step import crashes
from signoff.step.activity import current_run, note_withheld, reporting_errors
from signoff.step.host import Host
from signoff.store.runs import runs
from signoff.temporal.constants import STORE_MEMO, WORKFLOW_TYPE
from signoff.temporal.rpc import executions_of, store_of
from signoff.withheld import collecting

if TYPE_CHECKING:
    from signoff.hosting.spans import Tracing

_OURS = "signoff."  # The start of each step's name. A plugin's worker has other activities too.


@dataclass(eq=False)
class AroundSteps(worker.Interceptor):
    host: Host
    handover: Handover
    tracing: "Tracing | None"

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Step(next, self)

    def workflow_interceptor_class(self, input: object) -> type[worker.WorkflowInboundInterceptor]:
        return _Workflow


@dataclass
class _Step(ActivityInboundInterceptor):
    next: ActivityInboundInterceptor
    around: AroundSteps

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        work: Work = partial(self.next.execute_activity, input)
        if not activity.info().activity_type.startswith(_OURS):
            return await work()
        if tracing := self.around.tracing:
            work = partial(tracing.run, input, work)
        work = partial(_in_own_store, self.around.host, input, work)
        return await self.around.handover.run(input, work)


class _Workflow(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        super().init(_NameTheStore(outbound))


class _NameTheStore(worker.WorkflowOutboundInterceptor):
    _header: Payload | None = None

    def start_activity(self, input: worker.StartActivityInput) -> Any:
        self._add_header(input)
        return super().start_activity(input)

    def start_local_activity(self, input: worker.StartLocalActivityInput) -> Any:
        self._add_header(input)
        return super().start_local_activity(input)

    def _add_header(
        self, input: worker.StartActivityInput | worker.StartLocalActivityInput
    ) -> None:
        if not input.activity.startswith(_OURS):
            return
        if self._header is None and (store := workflow.memo_value(STORE_MEMO, "")):
            self._header = workflow.payload_converter().to_payload(store)
        if self._header is not None:
            input.headers = {**input.headers, STORE_MEMO: self._header}


async def _in_own_store(host: Host, input: ExecuteActivityInput, work: Work) -> Any:
    if host.lacks:  # What it returned would be plain, or unreadable.
        raise host.lacks.with_traceback(None)
    with collecting(current_run()):
        with reporting_errors("checking the store"):
            if not await _is_in_store(host, input):
                raise StoreUnavailable(
                    "other_store",
                    f"This run belongs to another store than this worker's, {host.store.location}. "
                    "It waits for a worker on its own store. Give all workers of a task queue the "
                    "same SIGNOFF_DATABASE_URL. If that store is gone for good, terminate the "
                    "run's workflow.",
                )
            await history.load_mask(host, input.args)
        crashes.worker_store.set(host.store)
        crashes.step_arguments.set(input.args)
        try:
            result = await work()
        finally:
            await note_withheld(host.store)
        with reporting_errors("masking the step's result"):
            return await history.without_content(host, result)


async def _is_in_store(host: Host, input: ExecuteActivityInput) -> bool:
    store, info, run = host.store, activity.info(), current_run()
    is_begin = info.activity_type == "signoff.begin_run"
    if header := input.headers.get(STORE_MEMO):
        is_named: bool = activity.payload_converter().from_payload(header) == store.id
        if is_named and is_begin:  # Unless its client was told it did not start, and took it back.
            await store.read(runs.get, run)
        return is_named
    if info.workflow_type != WORKFLOW_TYPE or await store.read(runs.find, run) is not None:
        return True
    if not is_begin or list(input.args) == [None]:  # It began before runs named their store.
        return False
    # Starting an id again attaches to its run, but only in the store that has that run.
    earlier = await executions_of(host.services.temporal, run)
    here = [each for each in earlier if each.task_queue == host.services.task_queue]
    return {await store_of(each) for each in here} <= {None, store.id}
