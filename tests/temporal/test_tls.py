"""Temporal behind nginx, which ends TLS and on one port asks for a client's certificate."""

import os
import shutil
import socket
import subprocess
from types import SimpleNamespace

import pytest

from signoff import SignoffError, connect
from signoff.store.people import tokens
from signoff.testing import ScriptedModel, call
from tests.support import next_event, until
from tests.support.gateways import http, start, url_of
from tests.support.postgres import free_port
from tests.support.terminals import signoff

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")

pytestmark = pytest.mark.skipif(not NGINX and os.environ.get("CI") != "true", reason="needs nginx")

CA = {"TEMPORAL_TLS_SERVER_CA_CERT_PATH": "ca.pem", "TEMPORAL_TLS_SERVER_NAME": "temporal.test"}


def as_client(name):
    return {
        "TEMPORAL_TLS_CLIENT_CERT_PATH": f"{name}.pem",
        "TEMPORAL_TLS_CLIENT_KEY_PATH": f"{name}.key",
    }


def certify(folder, name, *options):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    subprocess.run(
        [*request.split(), *files, *options], cwd=folder, check=True, capture_output=True
    )


@pytest.fixture
async def behind(site, signoff_temporal_address, monkeypatch):
    """The addresses for `tls` and for `mutual` TLS."""
    monkeypatch.chdir(site.folder)
    leaf = ["-addext", "basicConstraints=CA:FALSE"]
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", *leaf]
    certify(site.folder, "ca")
    certify(site.folder, "server", *signed, "-addext", "subjectAltName=DNS:temporal.test")
    certify(site.folder, "client", *signed)
    certify(site.folder, "stranger", *leaf)
    ports = {"off": free_port(), "on": free_port()}
    servers = "".join(
        f"server {{ listen 127.0.0.1:{port} ssl http2; ssl_verify_client {verify};"
        f"location / {{ grpc_pass grpc://{signoff_temporal_address}; }} }}"
        for verify, port in ports.items()
    )
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (site.folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
        f"http {{ access_log off; {folders} grpc_read_timeout 2m; client_max_body_size 0;"
        "ssl_certificate server.pem; ssl_certificate_key server.key; ssl_client_certificate ca.pem;"
        f"{servers} }}"
    )
    site.run(NGINX, "-e", "stderr", "-p", site.folder, "-c", "nginx.conf")

    def listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", ports["on"]))

    await until(listening)
    return SimpleNamespace(tls=f"127.0.0.1:{ports['off']}", mutual=f"127.0.0.1:{ports['on']}")


async def connect_with(monkeypatch, variables):
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        async with connect() as client:
            return await client.runs()


async def test_a_worker_a_gateway_a_client_and_a_command_use_mutual_tls(site, behind, monkeypatch):
    site.env |= {"TEMPORAL_ADDRESS": behind.mutual} | CA | as_client("client")
    (site.folder / "release").touch()
    with ScriptedModel(call("timed", amount=1), "Paid.") as model:
        site.use(model)
        site.spawn("worker", "tests.support.crash_app:punctual")
        gateway = site.spawn("serve", "--agent", "punctual", "--port", "0")
        for name, value in site.env.items():
            monkeypatch.setenv(name, value)
        token = await site.client._store.transact(tokens.create, "ann", False)
        async with connect() as client, http(await url_of(gateway), token) as ann:
            run = client.run(await start(ann, agent="punctual"))
            opened = await next_event(run, "request_opened")
            approval = await signoff(site, "approve", opened.request, "--by", "bob")

            assert approval.returncode == 0, approval.stderr
            assert await run.result() == "Paid."


async def test_tls_alone_needs_only_the_servers_authority(behind, monkeypatch):
    assert await connect_with(monkeypatch, {"TEMPORAL_ADDRESS": behind.tls} | CA) == []


async def test_each_mistake_in_the_settings_is_named(site, behind, monkeypatch):
    good = {"TEMPORAL_ADDRESS": behind.mutual} | CA | as_client("client")
    mistakes = [
        (good | {"TEMPORAL_ADDRESS": site.env["TEMPORAL_ADDRESS"]}, "TEMPORAL_TLS=false"),
        ({"TEMPORAL_ADDRESS": behind.tls}, "TEMPORAL_TLS=true"),
        ({"TEMPORAL_ADDRESS": behind.tls, "TEMPORAL_TLS": "true"}, "SERVER_CA_CERT_PATH"),
        (good | {"TEMPORAL_TLS_SERVER_CA_CERT_PATH": "stranger.pem"}, "SERVER_CA_CERT_PATH"),
        (good | {"TEMPORAL_TLS_SERVER_NAME": ""}, "TEMPORAL_TLS_SERVER_NAME"),
        ({"TEMPORAL_ADDRESS": behind.mutual} | CA, "CLIENT_CERT_PATH"),
        (good | as_client("stranger"), "CLIENT_CERT_PATH"),
        (good | {"TEMPORAL_TLS_CLIENT_KEY_PATH": "stranger.key"}, "CLIENT_KEY_PATH"),
        (good | {"TEMPORAL_TLS_CLIENT_KEY_PATH": ""}, "CLIENT_KEY_PATH"),
        (good | {"TEMPORAL_TLS_CLIENT_CERT_PATH": "nowhere.pem"}, "nowhere.pem"),
        (good | {"TEMPORAL_TLS_CLIENT_CERT_PATH": "nginx.conf"}, "CLIENT_CERT_PATH"),
    ]
    for variables, remedy in mistakes:
        with pytest.raises(SignoffError, match=remedy):
            await connect_with(monkeypatch, variables)
