"""`verify`, `checkpoint` and `export` from the command line, with Temporal out of reach."""

import pytest

from signoff import SignoffError
from tests.support.records import Tamperer, fill
from tests.support.terminals import Terminal, objects, signoff, until

NO_TEMPORAL = {"TEMPORAL_ADDRESS": "127.0.0.1:9"}


async def test_an_auditor_keeps_checkpoints_and_finds_a_change(kit, site, signoff_database_url):
    runs, file = await fill(kit), site.folder / "kept.txt"
    taken = [await signoff(site, "checkpoint", *f, **NO_TEMPORAL) for f in ([], ["--tenant=acme"])]
    assert [each.stdout.count("\n") for each in taken] == [1, 1]
    # As Notepad saves it.
    file.write_text("\ufeff# Q4\n\n" + "".join(each.stdout for each in taken), newline="\r\n")

    with Terminal(site.env | NO_TEMPORAL, "verify", "--checkpoint", str(file)) as terminal:
        await until(lambda: terminal.process.poll() == 0 and "2 checkpoints" in terminal.screen)
        assert "Verifying" in terminal.screen and "of 9 runs" in terminal.screen
        assert "1 erased, 1 pruned" in terminal.screen
    [theirs] = objects((await signoff(site, "export", "--tenant=acme", **NO_TEMPORAL)).stdout)
    assert theirs["links"][0]["link"]["run"] == runs.theirs

    tamper = Tamperer(signoff_database_url)
    tamper("DELETE FROM signoff_writes WHERE run = :run", run=runs.blocked)
    tamper("UPDATE signoff_rules SET \"by\" = 'eve' WHERE version = 2")
    tamper.engine.dispose()
    done = await signoff(site, "verify", **NO_TEMPORAL)
    assert (done.returncode, done.stdout.splitlines()) == (
        1,
        [
            "✗ The rules: a version has been changed or added.",
            f"✗ Run {runs.blocked}: a call has been removed.",
        ],
    )
    assert (await signoff(site, "verify", "--tenant=acme")).returncode == 0
    assert "Check its spelling" in (await signoff(site, "verify", "--tenant=acne")).stderr


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (lambda line: None, "Cannot read"),
        (lambda line: b"\n# none\n", "There is no checkpoint"),
        (lambda line: f"{line}\n{line[:-9]}".encode(), "Line 2 is no checkpoint"),
        (lambda line: line.encode("utf-16"), "is not UTF-8"),
        (lambda line: line.replace("null", '"other"').encode(), "No checkpoint there is of tenant"),
    ],
)
async def test_a_file_with_no_good_checkpoint_never_passes(kit, tmp_path, saved, said):
    if content := saved(await kit.client.checkpoint()):
        (tmp_path / "kept.txt").write_bytes(content)
    with pytest.raises(SignoffError, match=said) as raised:
        await kit.client.verify(tenant="acme", checkpoint=tmp_path / "kept.txt")
    assert raised.value.code == "invalid_checkpoint"
