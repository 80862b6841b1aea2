"""How much each measure does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    against: tuple[str, ...] = ()
    latency_rounds: int = 11
    throughput_rounds: int = 3
    at_a_time: int = 50
    history_steps: int = 100
    late_step: int = 500
    window_runs: int = 10
    billed_steps: int = 10
    most_held: int = 2000
    steady_seconds: int = 10
    interruptions: int = 20
    streams: int = 5
    late_readers: int = 20
    approvals: int = 40
    parked: int = 10_000
    stored_runs: int = 100_000
    stored_calls: int = 1_000_000
    tried_calls: int = 100_000
    rules_rounds: int = 80
    traced_bytes: int = 1_000_000
    record_rounds: int = 200
    verified_entries: int = 1_000_000
    wrapped_reads: int = 100
    idle_seconds: int = 10

    def among(self, *rivals: str) -> list[str]:
        """Those of a measure's rivals that were asked for."""
        return [rival for rival in rivals if rival in self.against]


QUICK = Sizes(
    latency_rounds=3,
    throughput_rounds=1,
    at_a_time=5,
    history_steps=20,
    late_step=30,
    window_runs=1,
    billed_steps=2,
    most_held=8,
    steady_seconds=6,
    interruptions=2,
    streams=2,
    late_readers=2,
    approvals=5,
    parked=120,
    stored_runs=2000,
    stored_calls=10_000,
    tried_calls=2000,
    rules_rounds=4,
    traced_bytes=30_000,
    record_rounds=4,
    verified_entries=10_000,
    wrapped_reads=5,
    idle_seconds=2,
)
