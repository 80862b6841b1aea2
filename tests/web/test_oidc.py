"""Signing in through a real OpenID Connect provider, and calling the API with its JWTs."""

import asyncio
import base64
import hashlib
import json
import os
import re
import subprocess
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import quote, urlencode

import httpx2
import pytest
from playwright.async_api import expect

from signoff import Agent, Approval, Group, Person, SignoffError, tool
from signoff.store.people import people, tokens
from signoff.testing import call
from signoff.web.gateway import Gateway
from signoff.web.jwt_claims import Claims
from signoff.web.oidc import Provider
from signoff.web.server import serving
from tests.support import on_both_stores
from tests.support.gateways import failure, http, url_of
from tests.support.processes import REPO
from tests.web import test_page

VERIFIED = {"email_verified": True}
ODD_GROUPS = ["财务\u3000部", "a\xa0b", "حساب\u200cها", "👩\u200d💻", "\u200fכספים", "\ue000"]
USERS = {
    "u1": {"email": "bob@acme.example", "org": "acme", "groups": ["finance"], **VERIFIED},
    "u1-moved": {"email": "bob@acme.example", "org": "acme", "groups": [], **VERIFIED},
    "u2": {"email": "drifter@example.com", **VERIFIED},
    "okta": {"groups": ["finance"], "access": {"sub": "ann@acme.example", "uid": "okta"}},
    "okta-by-id": {"groups": ["finance"], "access": {"uid": "okta-by-id"}},
    "entra": {"oid": "0b1", "groups": ["finance"], "access": {"sub": "another"}},
    "entra-v1": {"access": {"iss": "https://sts.windows.net/7e4/", "ver": "1.0"}},
    "overage": {
        "_claim_names": {"groups": "src1"},
        "_claim_sources": {"src1": {"endpoint": "http://127.0.0.1:9/groups"}},
    },
    "hasgroups": {"hasgroups": True},
    "left": {},
    "narrow": {"groups": ["finance"], "access": {"groups": None}},
    "unproven": {"email": "bob@acme.example"},
    "odd": {"groups": [*ODD_GROUPS, "fin\nance", "finance\0", "x" * 201, " ", None]},
    "keycloak": {"resource_access": {"my": {"roles": ["x"]}, "my.client": {"roles": ["finance"]}}},
}
BY_SUB = Claims(groups="groups", approvers=["finance"])
CLAIMS = Claims("email", "org", "groups", approvers=["finance"], auditors=["audit"])
API = "https://api.acme.example"


@contextmanager
def running_provider(**settings):
    if not (REPO / "node_modules/oidc-provider").exists() and os.environ.get("CI") != "true":
        pytest.skip("needs Node, and then: make node_modules")
    script = REPO / "tests/support/oidc_provider.mjs"
    command = ["node", script, json.dumps(USERS), json.dumps(settings)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.split()[-1] for line in process.stdout if line.startswith("Listening"))
        finally:
            process.kill()


@pytest.fixture(scope="module")
def issuer():
    with running_provider() as issuer:
        yield issuer


@asynccontextmanager
async def gateway_for(web, issuer, audience=None, claims=CLAIMS):
    provider = Provider(issuer, "signoff", claims, secret="secret", audience=audience)
    await provider.discover()
    async with serving(Gateway(web._services, provider=provider), "127.0.0.1", 0) as url:
        yield url


async def at_the_provider(url, user):
    """Fill in its forms as `user`, or cancel. Returns where it sends the browser back to."""
    async with http(url) as browser:
        while "/login/callback?" not in url:
            response = await browser.get(url)
            if not response.is_redirect:
                prompt = re.search(r'name="prompt" value="(\w+)"', response.text)[1]
                form = {"prompt": prompt, "login": user, "password": "any"}
                response = await (
                    browser.post(url, data=form) if user else browser.get(f"{url}/abort")
                )
            url = str(response.url.join(response.headers["location"]))
    return url


async def tokens_of(issuer, user, client_id="signoff"):
    flow = {"redirect_uri": "http://127.0.0.1:9/login/callback", "client_id": client_id}
    verifier = "v" * 43
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode()
    asked = {"response_type": "code", "scope": "openid email profile", "resource": API}
    asked |= {"code_challenge": challenge.rstrip("="), "code_challenge_method": "S256"}
    back = await at_the_provider(f"{issuer}/auth?{urlencode(flow | asked)}", user)
    grant = {"grant_type": "authorization_code", "code": httpx2.URL(back).params["code"]}
    async with http(issuer) as app:
        form = flow | grant | {"code_verifier": verifier}
        return (await app.post("/token", data=form, auth=(client_id, "secret"))).json()


async def jwt_of(issuer, user, client_id="signoff"):
    return (await tokens_of(issuer, user, client_id))["id_token"]


async def callback_for(browser, user, next=""):
    there = (await browser.get("/login/start", params={"next": next})).headers["location"]
    return await at_the_provider(there, user)


async def on_the_page(url, user):
    async with http(url) as browser:
        await browser.get(await callback_for(browser, user))
        return await browser.get("/api/me")


async def by_token(url, token):
    async with http(url, token) as program:
        return await program.get("/api/me")


async def by_access_token(url, issuer, user):
    return await by_token(url, (await tokens_of(issuer, user))["access_token"])


async def stored_groups(kit):
    return {person.name: set(person.groups) for person in await kit.client.people()}


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


async def test_the_api_takes_the_providers_jwts_and_no_others(kit, web, issuer, monkeypatch):
    good = await jwt_of(issuer, "u1")
    header, payload, signature = good.split(".")
    claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
    with running_provider() as other:
        foreign = await jwt_of(other, "u1")
    bad = {
        "another provider's": foreign,
        "meant for another app": await jwt_of(issuer, "u1", "wiki"),
        "with no tenant": await jwt_of(issuer, "u2"),
        "altered": f"{header}.{encoded(claims | {'org': 'other'})}.{signature}",
        "unsigned": f"{encoded({'alg': 'none'})}.{payload}.",
        "of another algorithm": f"{encoded({'alg': 'HS256'})}.{payload}.{signature}",
        "with a header that is no object": f"{encoded([1])}.{payload}.{signature}",
        "with an algorithm that is no text": f"{encoded({'alg': []})}.{payload}.{signature}",
        "nonsense": "a.b.c",
        "opaque": "abc",
    }
    async with gateway_for(web, issuer) as url:

        async def me(token):
            async with http(url, token) as client:
                return await client.get("/api/me")

        for why, token in bad.items():
            assert failure(await me(token)) == (401, "unauthorized"), why
        assert await kit.client.people() == []

        bob = (await me(good)).json()
        assert (bob["name"], bob["approver"]) == ("bob@acme.example", True)
        assert await kit.client.people() == [Person(bob["name"], tenant="acme", groups=["finance"])]
        assert (await me(await web.token("robot"))).json()["name"] == "robot"

        with monkeypatch.context() as later:
            later.setattr("time.time", lambda: claims["exp"] + 60)
            assert failure(await me(good)) == (401, "unauthorized")


async def test_no_login_through_a_provider_is_an_admins(web, issuer):
    said = {"sub": "u1", "admin": True, "groups": ["admin", "admins", "finance"]}
    assert not BY_SUB.person(said).admin
    await web.token("bob@acme.example", admin=True, tenant="acme")
    async with gateway_for(web, issuer) as url:
        logins = [await on_the_page(url, "u1"), await by_token(url, await jwt_of(issuer, "u1"))]
    assert [(me.json()["approver"], me.json()["admin"]) for me in logins] == [(True, False)] * 2


async def test_with_an_audience_the_api_takes_access_tokens(web, issuer):
    issued = await tokens_of(issuer, "u1")
    async with gateway_for(web, issuer, API) as url:
        for kind, status in [("access_token", 200), ("id_token", 401)]:
            async with http(url, issued[kind]) as client:
                assert (await client.get("/api/me")).status_code == status


@pytest.mark.parametrize(
    ("user", "name_claim", "name", "remedy"),
    [
        ("u1", "sub", "u1", None),
        ("okta", "sub", "okta", "put the user's id in the sub"),
        ("okta-by-id", "sub", "okta-by-id", None),
        ("entra", "sub", "entra", "--name-claim oid"),
        ("entra", "oid", "0b1", None),
    ],
)
async def test_nobody_has_one_name_on_the_page_and_another_in_the_api(
    kit, web, issuer, caplog, user, name_claim, name, remedy
):
    async with gateway_for(web, issuer, API, Claims(name_claim, groups="groups")) as url:
        program = await by_access_token(url, issuer, user)
        assert (await on_the_page(url, user)).json()["name"] == name
    assert list(await stored_groups(kit)) == [name]
    if remedy:
        assert failure(program) == (401, "unauthorized")
        assert remedy in caplog.text
    else:
        assert program.json()["name"] == name


async def test_a_sub_that_is_one_applications_own_counts_only_there(web, caplog):
    with running_provider(subjectTypes=["pairwise"]) as issuer:
        async with gateway_for(web, issuer, API, BY_SUB) as url:
            assert (await by_access_token(url, issuer, "u1")).status_code == 401
            assert "--name-claim" in caplog.text
        async with gateway_for(web, issuer, None, BY_SUB) as url:
            ways = await on_the_page(url, "u1"), await by_token(url, await jwt_of(issuer, "u1"))
            assert [way.json()["name"] for way in ways] == ["u1 at signoff"] * 2


@on_both_stores
@pytest.mark.parametrize("removal", ["a newer token", "signing in", "set", "remove", "erase"])
async def test_an_older_token_does_not_put_someone_back_in_a_group(kit, web, issuer, removal):
    by_email = Claims("email", groups="groups")
    async with gateway_for(web, issuer, None, by_email) as url:
        old = await jwt_of(issuer, "u1")
        name = (await by_token(url, old)).json()["name"]
        assert await stored_groups(kit) == {name: {"finance"}}
        await asyncio.sleep(1)  # A token's time is in whole seconds.
        if removal == "a newer token":
            await by_token(url, await jwt_of(issuer, "u1-moved"))
        elif removal == "signing in":
            await on_the_page(url, "u1-moved")
        else:
            await getattr(kit.client, removal if removal == "erase" else f"{removal}_person")(name)

        assert (await by_token(url, old)).status_code == 200
        assert not (await stored_groups(kit)).get(name)
        await asyncio.sleep(1)
        await by_token(url, await jwt_of(issuer, "u1"))
        assert await stored_groups(kit) == {name: {"finance"}}


@pytest.mark.parametrize("user", ["overage", "hasgroups"])
async def test_withheld_groups_stay_stored_and_give_no_role(kit, web, issuer, caplog, user):
    for name in (user, "left"):
        await web.store.transact(people.set_groups, "", name, ["finance"])
    async with gateway_for(web, issuer, None, BY_SUB) as url:
        jwt = await jwt_of(issuer, user)
        for me in (await on_the_page(url, user), *[await by_token(url, jwt) for _ in range(3)]):
            assert (me.json()["name"], me.json()["approver"]) == (user, False)
        await on_the_page(url, "left")
    assert await stored_groups(kit) == {user: {"finance"}, "left": set()}
    assert caplog.text.count("assigned to the application") == 2


async def test_an_access_token_with_no_groups_claim_wipes_none(kit, web, issuer):
    async with gateway_for(web, issuer, API, BY_SUB) as url:
        assert (await on_the_page(url, "narrow")).json()["approver"]
        assert not (await by_access_token(url, issuer, "narrow")).json()["approver"]
    assert await stored_groups(kit) == {"narrow": {"finance"}}


async def test_an_address_that_nobody_verified_is_nobodys_name(web, issuer, caplog):
    async with gateway_for(web, issuer, API, Claims("email")) as url:
        for me in (
            await on_the_page(url, "unproven"),
            await by_access_token(url, issuer, "unproven"),
        ):
            assert me.status_code == 401
    assert caplog.text.count("email_verified or xms_edov") == 2


@pytest.mark.parametrize("claim", ["preferred_username", "upn", "unique_name", "name", "nickname"])
def test_a_claim_that_can_change_hands_is_neither_name_nor_tenant(claim):
    for what in ("name", "tenant"):
        with pytest.raises(SignoffError, match=f"--{what}-claim {claim} .* sub, oid"):
            Claims(**{what: claim})


async def test_the_log_says_why_each_token_was_refused(web, issuer, caplog):
    good = (await tokens_of(issuer, "u1"))["access_token"]
    header, _, signature = good.split(".")

    def forged(**claims):
        return f"{header}.{encoded(claims)}.{signature}"

    v1 = (await tokens_of(issuer, "entra-v1"))["access_token"]
    reasons = [
        (v1, f"sts.windows.net/7e4/.*{issuer}.*requestedAccessTokenVersion"),
        (await jwt_of(issuer, "u1"), f"audience is 'signoff', and --audience is '{API}'"),
        ((await tokens_of(issuer, "u2"))["access_token"], "no 'org' claim"),
        (forged(iss=issuer, aud=API), "bad_signature"),
        (forged(iss="a\nERROR \x1b[2J" * 100), "issuer is"),
        ("0paque", "no JWT"),
    ]
    async with gateway_for(web, issuer, API) as url:
        for token, reason in reasons:
            caplog.clear()
            assert failure(await by_token(url, token)) == (401, "unauthorized")
            (line,) = caplog.messages
            assert re.search(reason, line) and line.isprintable() and token not in line


async def test_the_log_says_why_one_of_our_own_tokens_was_refused(web, caplog):
    revoked, expired = await web.token("ann"), await web.token("bob", expires_at=1)
    await web.store.transact(tokens.revoke, "ann")
    for token, reason in [
        (revoked, "'ann', and was revoked"),
        (expired, "'bob', and has expired"),
        ("signoff_123", "does not know it"),
        ("a.b.c", "--issuer"),
    ]:
        assert failure(await by_token(web.url, token)) == (401, "unauthorized")
        assert reason in caplog.text and token not in caplog.text


async def test_the_log_says_why_the_provider_turned_someone_away(web, issuer, caplog):
    async with gateway_for(web, issuer) as url:
        await on_the_page(url, None)
    assert "access_denied End-User aborted" in caplog.text


@on_both_stores
async def test_no_groups_name_keeps_its_members_out_or_passes_for_another(kit, web, issuer):
    claims = Claims(groups="groups", approvers=ODD_GROUPS[:1])
    async with gateway_for(web, issuer, None, claims) as url:
        assert (await on_the_page(url, "odd")).raise_for_status().json()["approver"]
    assert await stored_groups(kit) == {"odd": set(ODD_GROUPS)}


async def test_a_name_and_a_policys_group_may_hold_any_space(kit):
    @tool(approval=Approval(approvers=Group("财务\u3000部")))
    def pay() -> str:
        return "paid"

    for name in ("山田\u3000太郎", "李\u3000四"):
        await kit.client.set_person(name, groups=["财务\u3000部"])
    kit.script(call("pay"), "Done.")
    run = await kit.start(Agent("a", "Pay.", tools=[pay]), "hi", user="山田 太郎")
    request = (await kit.request(run)).request
    with pytest.raises(SignoffError) as refusal:
        await kit.client.approve(request, by="山田\u3000太郎")
    assert refusal.value.code == "not_allowed"
    await kit.client.approve(request, by="李\u3000四")
    assert await run.result() == "Done."


async def test_a_key_inside_a_claim_may_hold_a_dot(kit, web, issuer):
    claims = Claims(groups="resource_access.my.client.roles", approvers=["finance"])
    async with gateway_for(web, issuer, None, claims) as url:
        assert (await on_the_page(url, "keycloak")).json()["approver"]
    assert await stored_groups(kit) == {"keycloak": {"finance"}}


async def test_a_sign_in_counts_once_and_only_in_the_browser_that_began_it(web, issuer):
    async with gateway_for(web, issuer) as url, http(url) as bob, http(url) as other:

        async def lands(browser, callback):
            return (await browser.get(callback)).headers["location"].removeprefix(url)

        for answer in (None, "u2"):
            assert await lands(bob, await callback_for(bob, answer)) == "/#login=failed"
        first = await callback_for(bob, "u1", "?agent=a#/inbox/a%2Fb")
        second = await callback_for(bob, "u1", "//elsewhere.example")
        assert await lands(other, first) == "/#login=failed"
        for browser in (bob, other):
            assert failure(await browser.get("/api/me")) == (401, "unauthorized")

        assert await lands(bob, first) == "/?agent=a#/inbox/a%2Fb"
        assert await lands(bob, first) == "/#login=failed"
        assert await lands(bob, second) == "/"
        assert (await bob.get("/api/me")).is_success
        for path in ("/logout", "/api/runs"):
            response = await bob.post(path, headers={"origin": "http://elsewhere.example"})
            assert failure(response) == (403, "not_allowed")


@on_both_stores
async def test_a_login_ends_by_signing_out_by_revoking_and_with_time(web, issuer):
    async with gateway_for(web, issuer) as url, http(url) as bob:

        async def sign_in():
            await bob.get(await callback_for(bob, "u1"))
            return bob.cookies["signoff_login"]

        async def works(cookie):
            response = await bob.get("/api/me", headers={"cookie": f"signoff_login={cookie}"})
            return response.is_success

        kept, left = await sign_in(), await sign_in()
        await bob.post("/logout")
        assert (await works(kept), await works(left)) == (True, False)
        await web.store.transact(tokens.revoke, "bob@acme.example", "acme")
        assert not await works(kept)

        expired = await web.store.transact(tokens.create_expiring, Person("bob"), -1)
        assert not await works(expired)
        assert await web.store.read(tokens.valid) == []


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("http://127.0.0.1:9", "connection"),
        ("http://login.invalid", "https://"),
        ("{issuer}/nothing", "404"),
        ("", "https://"),
    ],
)
async def test_a_wrong_issuer_is_named_at_once(issuer, where, cause):
    with pytest.raises(SignoffError, match=f"{cause}.*Check --issuer"):
        await Provider(where.format(issuer=issuer), "signoff", Claims()).discover()


@pytest.mark.parametrize(
    ("claims", "given", "person"),
    [
        (Claims(), {"sub": "u1", "groups": ["x"]}, Person("u1")),
        (Claims(tenant="org.id"), {"sub": "u", "org": {"id": 7}}, Person("u", tenant="7")),
        (Claims(groups="g"), {"sub": "u"}, Person("u", groups=[])),
        (
            Claims(groups="https://a.example/g", auditors=["audit"], approvers=["aud"]),
            {"sub": "u", "https://a.example/g": "audit"},
            Person("u", groups=["audit"], auditor=True),
        ),
        (Claims("email"), {"email": "a@b.example", "email_verified": False}, None),
        (Claims("email"), {"email": "a@b", "email_verified": "true"}, Person("a@b")),
        (Claims("email"), {"email": "a@b", "xms_edov": True}, Person("a@b")),
        (Claims("email"), {"email": "a@b", "xms_edov": False}, None),
        (Claims("email"), {"email": "a@b", "email_verified": None}, None),
        (Claims("phone_number"), {"phone_number": "+1555"}, None),
        (Claims("email"), {"sub": "u"}, None),
        (Claims("cn"), {"cn": "ann\u200d"}, None),
        (Claims(groups="g"), {"sub": "u", "g": [7]}, Person("u", groups=["7"])),
        (Claims("https://a.example/me.id"), {"https://a.example/me": {"id": "u"}}, Person("u")),
        (Claims(groups="a.g"), {"sub": "u", "_claim_names": {"a": "src1"}}, Person("u")),
        (Claims(groups="roles"), {"sub": "u", "hasgroups": True}, Person("u", groups=[])),
        (Claims(tenant="org"), {"sub": "u", "org": ""}, None),
        (Claims(tenant="org"), {"sub": "u", "org": ["a", "b"]}, None),
        (Claims(groups="g"), {"sub": "u", "g": {"finance": True}}, None),
        (Claims(), {"sub": "two\nlines"}, None),
    ],
)
def test_claims_give_the_person_or_nobody(claims, given, person):
    if person:
        assert claims.person(given) == person
    else:
        with pytest.raises(SignoffError) as refusal:
            claims.person(given)
        assert refusal.value.code == "unauthorized"


@test_page.pytestmark
async def test_a_link_leads_through_the_provider_to_its_request(kit, site, issuer):
    @tool(approval=True)
    def pay() -> str:
        return "paid"

    flags = "--name-claim email --tenant-claim org --groups-claim groups --approvers finance"
    arguments = ["serve", "--port", "0", "--issuer", issuer, *flags.split()]
    gateway = site.spawn(*arguments, SIGNOFF_CLIENT_SECRET="secret")
    kit.script(call("pay"), "Done.")
    run = await kit.start(Agent("a", "Pay.", tools=[pay]), "hi", user="ann", tenant="acme")
    request, url = (await kit.request(run)).request, await url_of(gateway)

    async with test_page.chromium() as window:
        # The provider's page asks another site for a font.
        await window.route(lambda url: url.startswith("https:"), lambda route: route.abort())
        page = await window.new_page()
        await page.goto(f"{url}/#/inbox/{quote(request, safe='')}")
        await page.get_by_role("link", name="Sign in").click()
        await page.get_by_placeholder("Enter any login").fill("u1")
        await page.get_by_placeholder("and password").fill("any")
        await test_page.button(page, "Sign-in").click()
        await test_page.button(page, "Continue").click()
        await test_page.button(page, "Approve").click()
        assert await run.result() == "Done."
        closed = [entry for entry in await run.audit() if entry["type"] == "request_closed"]
        assert closed[0]["by"] == "bob@acme.example"
        assert await page.evaluate("document.cookie") == ""

        await page.route("**/logout", lambda route: route.fulfill(status=502), times=1)
        await test_page.button(page, "Sign out").click()
        await expect(page.get_by_role("alert")).to_contain_text("you are still signed in")
        await test_page.button(page, "Try again").click()
        await page.get_by_role("link", name="Sign in").click()
        await page.get_by_role("link", name="Cancel").click()
        await expect(page.get_by_text("Signing in didn't work")).to_be_visible()
