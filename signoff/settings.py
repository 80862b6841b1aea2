"""What signoff reads from the environment."""

import os
import re
from pathlib import Path

from signoff.errors import SignoffError

_QUOTED = re.compile(r"""(["'])((?:(?!\1).)*)\1(?:\s+#.*)?""", re.DOTALL)
_COMMENT = re.compile(r"\s+#.*|^#\s.*")
_FAULTS = {
    r"\$\{\w+[^}]*\}|^\$[A-Z_]+(/|$)": "refers to a $variable that is not expanded. Write it out.",
    r"\r[^\n]": "holds several lines. Save the file that sets it with LF line endings.",
}


def get(name: str) -> str:
    """A variable as its author meant it. Empty counts as unset.

    `docker run --env-file` keeps the quotes and comments of a `.env` file, and a shell keeps the
    carriage returns of one that was saved on Windows.
    """
    value = os.environ.get(name, "").strip()
    if quoted := _QUOTED.fullmatch(value):
        value = quoted[2].strip()
    elif "#" in value and not os.path.exists(value):
        value = _COMMENT.sub("", value)
    for fault, remedy in _FAULTS.items():
        if re.search(fault, value):  # Not quoted in the error, as it may be a secret.
            raise SignoffError("invalid_setting", f"{name} {remedy}")
    return value


def home() -> Path:
    """The folder for all local state, created if missing."""
    path = Path(get("SIGNOFF_HOME") or "~/.signoff").expanduser().absolute()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        message = f"Cannot use {path} as a folder ({error.strerror}). Set SIGNOFF_HOME to one."
        raise SignoffError("invalid_home", message) from None
    return path


def database_url() -> str:
    return get("SIGNOFF_DATABASE_URL") or f"sqlite:///{home() / 'signoff.db'}"


def task_queue() -> str:
    return get("SIGNOFF_TASK_QUEUE") or "signoff"


def model_names() -> list[str]:
    return list(filter(None, (name.strip(" \t\"'") for name in get("SIGNOFF_MODEL").split(","))))


def temporal_ui() -> str | None:
    """Where people open the Web UI of a server that is not the embedded one."""
    return get("SIGNOFF_TEMPORAL_UI").rstrip("/") or None


def public_url() -> str | None:
    """Where people open the gateway's page."""
    url = get("SIGNOFF_PUBLIC_URL").rstrip("/")
    if url and not re.fullmatch(r"https?://[^\s?#]+", url):
        message = "SIGNOFF_PUBLIC_URL must be like https://agents.example.com, with no ? or #."
        raise SignoffError("invalid_setting", message)
    return url or None


def announcing() -> bool:
    """Whether a request that opens now has anyone to be announced to."""
    return any(map(get, ("SIGNOFF_WEBHOOK_URL", "SIGNOFF_SLACK_TOKEN", "SIGNOFF_SMTP_URL")))
