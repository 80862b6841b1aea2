"""Commands that run until they are stopped."""

from typing import Annotated

import typer
from typer import Argument, Option

from signoff.cli.shared_flags import Tenant, User

app = typer.Typer()


@app.command()
def worker(
    agents: Annotated[
        list[str] | None,
        Argument(metavar="[MODULE:AGENT]...", help="Importable from here. Default: the desk."),
    ] = None,
    lifespan: Annotated[
        str | None, Option(metavar="MODULE:FUNCTION", help="Yields the tools' ctx.deps.")
    ] = None,
) -> None:
    """Host agents, until Ctrl-C or SIGTERM."""
    from signoff.cli.commands.worker import host

    host(agents or [], lifespan)


@app.command()
def serve(
    port: Annotated[int, Option(metavar="N", min=0, max=65_535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    agent: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="One to serve. May be repeated. Default: the bundled desk."),
    ] = None,
    issuer: Annotated[
        str | None, Option(metavar="URL", help="An OpenID Connect provider to sign in through.")
    ] = None,
    client_id: Annotated[
        str, Option(metavar="ID", help="Ours there. Its secret is SIGNOFF_CLIENT_SECRET.")
    ] = "signoff",
    audience: Annotated[
        str | None, Option(metavar="NAME", help="Of the API's JWTs. Default: the client id.")
    ] = None,
    scope: Annotated[str, Option(metavar="WORDS", help="To ask for.")] = "openid profile email",
    name_claim: Annotated[str, Option(metavar="CLAIM", help="Holds a person's name.")] = "sub",
    tenant_claim: Annotated[str | None, Option(metavar="CLAIM", help="Holds the tenant.")] = None,
    groups_claim: Annotated[str | None, Option(metavar="CLAIM", help="Holds the groups.")] = None,
    approvers: Annotated[
        list[str] | None, Option(metavar="GROUP", help="Its members are approvers. Repeatable.")
    ] = None,
    auditors: Annotated[
        list[str] | None, Option(metavar="GROUP", help="Its members are auditors. Repeatable.")
    ] = None,
    expose: Annotated[
        list[str] | None,
        Option(metavar="AGENT", help="Serve it, with direct calls and MCP. May be repeated."),
    ] = None,
    runs_per_minute: Annotated[
        int | None,
        Option(metavar="N", min=1, max=1_000_000, help="For each caller. Default: no limit."),
    ] = None,
) -> None:
    """Serve the HTTP API and the page, until Ctrl-C or SIGTERM."""
    from signoff.cli.commands import serve
    from signoff.web.jwt_claims import Claims

    claims = Claims(name_claim, tenant_claim, groups_claim, approvers or (), auditors or ())
    provider = serve.provider_at(issuer, client_id, claims, audience, scope)
    serve.serve(host, port, provider, agent or [], expose or [], runs_per_minute)


@app.command()
def mcp(
    agent: Annotated[
        str | None, Option(metavar="NAME", help="A hosted agent, or a name for what you wrap.")
    ] = None,
    wrap: Annotated[
        str | None,
        Option(metavar="COMMAND|URL", help="Another MCP server, to put the gate before."),
    ] = None,
    approve: Annotated[
        list[str] | None,
        Option(metavar="TOOL", help="Needs approval. May be repeated. Default: all that you wrap."),
    ] = None,
    trust_errors: Annotated[
        list[str] | None,
        Option(metavar="TOOL", help="Its errors mean that nothing happened. May be repeated."),
    ] = None,
    user: User = None,
    tenant: Tenant = None,
    wait: Annotated[
        float, Option(metavar="SECONDS", min=0, help="Then a call answers that it is waiting.")
    ] = 45,
) -> None:
    """Serve an agent's tools to an MCP client, on standard input and output."""
    from signoff.client import hosted

    hosted.require_mcp()
    from signoff.cli.commands import mcp

    wrapped = mcp.wrapped(wrap, approve or [], trust_errors or [])
    mcp.serve(agent, wrapped, user, tenant, wait)


@app.command()
def demo(
    web: Annotated[bool, Option("--web", help="Try the desk in a browser instead.")] = False,
) -> None:
    """See a refund survive a crash and be paid once."""
    if web:
        from signoff.cli.commands.serve import demo as play
    else:
        from signoff.cli.commands.demo import tell_the_story as play

    play()
