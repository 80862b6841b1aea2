"""signoff's limits and timers that no user can set, and that a test would take minutes to reach."""

LIMITS = {
    "calls_in_flight": "signoff.activities.call_model.MOST_IN_FLIGHT",
    "events_a_call": "signoff.workflows.scheduling._EVENTS_A_CALL",
    "events_a_turn": "signoff.workflows.scheduling._EVENTS_A_TURN",
    "history_events": "signoff.workflows.scheduling._HISTORY_EVENTS",
    "postponed_delay": "signoff.turn.failover.postponed_delay",
    "retry_delay": "signoff.turn.failover.delay",
    "verdict_seconds": "signoff.client.signals.VERDICT_SECONDS",
}
