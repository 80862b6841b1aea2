"""What an edit leaves alone reaches the tool as the model wrote it."""

from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, BaseModel, SecretStr

from signoff import Agent, tool
from signoff.testing import call


class Login(BaseModel):
    host: str
    password: SecretStr


async def test_a_secret_and_a_validated_value_survive_an_edit_beside_them(kit):
    got = []

    @tool(approval=True)
    def pay(cents: Annotated[int, AfterValidator(lambda n: n * 100)], fee: Decimal, at: Login):
        got.append((cents, str(fee), at.host, at.password.get_secret_value()))

    kit.script(call("pay", cents=5, fee="1.10", at={"host": "a", "password": "pw"}), "Done.")
    await kit.host(Agent("a", "Pay.", tools=[pay]))
    run = await kit.client.start("a", "Pay", user="ann")
    asked = await kit.request(run)
    edit = asked.arguments | {"at": asked.arguments["at"] | {"host": "b"}}
    await kit.client.approve(asked.request, by="bob", arguments=edit)
    await run.result()
    assert got == [(500, "1.10", "b", "pw")]
