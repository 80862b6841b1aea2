"""Telling people and systems of a request: by webhook, in Slack and by email."""

from signoff import settings
from signoff.notify.channel import Channel
from signoff.notify.webhook import Webhook


def addresses() -> list[str]:
    """The channels to people that are on. Each is also the field of `Person` that it sends to."""
    variables = {"slack": "SIGNOFF_SLACK_TOKEN", "email": "SIGNOFF_SMTP_URL"}
    return [name for name, variable in variables.items() if settings.get(variable)]


def channels() -> dict[str, Channel]:
    """Those that the environment turns on. Histories hold their names."""
    found: dict[str, Channel] = {}
    if url := settings.get("SIGNOFF_WEBHOOK_URL"):
        found["webhook"] = Webhook(url)
    if token := settings.get("SIGNOFF_SLACK_TOKEN"):
        from signoff.notify.slack import Slack

        found["slack"] = Slack(token)
    if url := settings.get("SIGNOFF_SMTP_URL"):
        from signoff.notify.email import Email

        found["email"] = Email(url)
    return found
