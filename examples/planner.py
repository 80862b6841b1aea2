"""An activity planner: it finds the time, the place and the weather, and asks for what it lacks.

From the repository's root, with a model set up as docs/models.md says:

    export SIGNOFF_MODEL=... OPENAI_API_KEY=...
    signoff worker examples.planner:planner
    signoff run --agent planner "What shall I do this weekend?"     # in a second terminal

It asks where you are. Stop the worker before you answer, start it again, and the run goes on.
Places and forecasts come from Open-Meteo, which needs no key.
"""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import httpx2

from signoff import Agent, ToolContext, ToolError, ask_user, tool

PLACES = "https://geocoding-api.open-meteo.com/v1/search"
FORECASTS = "https://api.open-meteo.com/v1/forecast"


def fetch(url: str, **query: Any) -> Any:
    return httpx2.get(url, params=query).raise_for_status().json()  # If it raises, it is retried.


@tool(read_only=True)
def locate(ctx: ToolContext, city: str | None = None) -> dict[str, Any]:
    """Find a city's position and time zone. With no city, find the user's own."""
    city = city or ctx.values.get("city") or ctx.ask("Which city are you in?")
    if not (found := fetch(PLACES, name=city, count=1).get("results")):
        raise ToolError(f"No place is called {city!r}. Ask the user for a larger one nearby.")
    return {key: found[0][key] for key in ("name", "latitude", "longitude", "timezone")}


@tool(read_only=True)
def local_time(timezone: ZoneInfo) -> str:
    """The day and the time now, in a time zone such as Europe/Lisbon."""
    return f"{datetime.now(timezone):%A %Y-%m-%d %H:%M}"


@tool(read_only=True)
def forecast(latitude: float, longitude: float) -> Any:
    """The highest temperature in °C and the chance of rain, for each of the next seven days."""
    daily = "temperature_2m_max,precipitation_probability_max"
    week = fetch(FORECASTS, latitude=latitude, longitude=longitude, daily=daily, timezone="auto")
    return week["daily"]


planner = Agent(
    name="planner",
    instruction=(
        "Suggest one activity that suits the place, the time and the weather. Look those up first. "
        "If something else matters, such as who is coming, ask the user rather than guess."
    ),
    tools=[locate, local_time, forecast, ask_user],
)
