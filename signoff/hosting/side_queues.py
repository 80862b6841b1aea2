"""The task queues that a worker polls beside the one that it shares with other workers."""

from collections.abc import Iterator
from datetime import timedelta

from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker, WorkerConfig

from signoff.activities.notify import Notifications
from signoff.hosting.presence import BUILD_ID
from signoff.notify.channel import AT_ONCE
from signoff.step.host import Host
from signoff.temporal.constants import HEARTBEAT_INTERVAL, delivery_queue

_MOST_JOINED = 10_000  # They only wait for steps that have their places already.


def side_workers(
    host: Host, notifications: Notifications, shared: WorkerConfig
) -> Iterator[Worker]:
    """`shared` has the `activities`, `interceptors` and `graceful_shutdown_timeout` of that one."""
    services = host.services
    # A worker inherits its client's plugins, and `SignoffPlugin` would start these once more.
    config = services.temporal.config(active_config=True)
    config["plugins"] = []
    yield Worker(
        Client(**config),
        task_queue=host.queue,
        build_id=BUILD_ID,
        activities=shared["activities"],
        interceptors=shared["interceptors"],
        max_concurrent_activities=_MOST_JOINED,
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        max_heartbeat_throttle_interval=HEARTBEAT_INTERVAL,
        graceful_shutdown_timeout=shared["graceful_shutdown_timeout"],
    )
    # Each channel has its own slots, so one that hangs holds up no run and no other channel.
    for channel in notifications.channels:
        yield Worker(
            Client(**config),
            task_queue=delivery_queue(services.task_queue, channel),
            build_id=BUILD_ID,
            activities=[notifications.deliver],
            interceptors=shared["interceptors"],
            max_concurrent_activities=AT_ONCE,
            # A message that is cut off on its way is sent again.
            graceful_shutdown_timeout=timedelta(seconds=3),
        )
