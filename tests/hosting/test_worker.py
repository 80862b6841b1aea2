import pytest
import temporalio.worker
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion

from signoff import Agent, SignoffPlugin
from signoff.hosting.worker import WORKFLOWS


@pytest.mark.parametrize("ours", WORKFLOWS)
async def test_a_versioned_worker_has_each_workflow_under_its_own_name(temporal, ours):
    versioned = temporalio.worker.WorkerDeploymentConfig(
        version=WorkerDeploymentVersion("shop", "1"),
        use_worker_versioning=True,
        default_versioning_behavior=VersioningBehavior.PINNED,
    )
    with pytest.raises(ValueError, match="More than one workflow named"):
        temporalio.worker.Worker(
            temporal,
            task_queue="unused",
            workflows=[ours],
            deployment_config=versioned,
            plugins=[SignoffPlugin(Agent("a", ""))],
        )
