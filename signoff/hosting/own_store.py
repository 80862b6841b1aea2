"""Keeping a worker away from runs that another store holds. It would repeat their actions.

A workflow's memo names its store. The client writes it, or else the first worker to begin the run.
Each step gets it as a header, which costs no call to Temporal and leaves the step's arguments be.
"""

from typing import Any

from temporalio import activity, worker, workflow

from signoff.errors import StoreUnavailable
from signoff.step import crashes
from signoff.step.activity import current_run, note_withheld, reporting_errors
from signoff.step.host import Host
from signoff.store.runs import runs
from signoff.temporal.constants import STORE_MEMO, WORKFLOW_TYPE
from signoff.temporal.rpc import executions_of, store_of
from signoff.withheld import collecting


class OwnStoreOnly(worker.Interceptor):
    def __init__(self, host: Host) -> None:
        self._host = host

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _CheckTheStore(next, self._host)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return _Workflow


class _Workflow(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        super().init(_NameTheStore(outbound))


class _NameTheStore(worker.WorkflowOutboundInterceptor):
    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        _add_header(input)
        return super().start_activity(input)

    def start_local_activity(
        self, input: worker.StartLocalActivityInput
    ) -> workflow.ActivityHandle[Any]:
        _add_header(input)
        return super().start_local_activity(input)


def _add_header(input: worker.StartActivityInput | worker.StartLocalActivityInput) -> None:
    if _is_ours(input.activity) and (store := workflow.memo_value(STORE_MEMO, "")):
        header = workflow.payload_converter().to_payload(store)
        input.headers = {**input.headers, STORE_MEMO: header}


class _CheckTheStore(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, host: Host) -> None:
        super().__init__(next)
        self._host = host

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        if not _is_ours(activity.info().activity_type):
            return await super().execute_activity(input)
        with collecting(current_run()):
            with reporting_errors("checking the store"):
                await self._check(input)
            crashes.worker_store.set(self._host.store)
            try:
                return await super().execute_activity(input)
            finally:
                await note_withheld(self._host.store)

    async def _check(self, input: worker.ExecuteActivityInput) -> None:
        store, info = self._host.store, activity.info()
        is_begin = info.activity_type == "signoff.begin_run"
        if header := input.headers.get(STORE_MEMO):
            if activity.payload_converter().from_payload(header) != store.id:
                raise self._other_store()
            if is_begin:  # Unless its client was told that it did not start, and took it back.
                await store.read(runs.get, current_run())
        elif info.workflow_type == WORKFLOW_TYPE and not await store.read(runs.find, current_run()):
            # It is new, or it began before runs named their store.
            is_new = is_begin and list(input.args) != [None]
            if not is_new or await self._ran_elsewhere():
                raise self._other_store()

    async def _ran_elsewhere(self) -> bool:
        """Starting an id again attaches to its run, but only in the store that has that run."""
        return any(
            [
                await store_of(earlier) not in (None, self._host.store.id)
                for earlier in await executions_of(self._host.services.temporal, current_run())
                if earlier.task_queue == self._host.services.task_queue
            ]
        )

    def _other_store(self) -> StoreUnavailable:
        return StoreUnavailable(
            "other_store",
            f"This run belongs to another store than this worker's, {self._host.store.location}. "
            "It waits for a worker on its own store. Give all workers of a task queue the same "
            "SIGNOFF_DATABASE_URL. If that store is gone for good, terminate the run's workflow.",
        )


def _is_ours(activity_type: str) -> bool:
    return activity_type.startswith("signoff.")
