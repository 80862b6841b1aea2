"""A tool call: one pass through the gate each time the activity runs."""

from signoff.gate.gate import Gate, Stop
from signoff.payloads import Call
from signoff.step.activity import current_run, step
from signoff.step.host import Host
from signoff.store.calls import calls


class ToolCalls:
    def __init__(self, host: Host) -> None:
        self._host = host

    @step("signoff.run_tool")
    async def run_tool(self, call: Call) -> Stop:
        stored = await self._host.store.read(calls.load, current_run(), call.key)
        return await Gate(self._host, stored).enter()
