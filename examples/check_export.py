"""Check signoff's record without trusting signoff. It needs only `pip install rfc8785`.

    signoff export > record.jsonl
    python check_export.py record.jsonl [checkpoints.txt]

The format is in docs/reference/record.md.
"""

import hashlib
import hmac
import json
import sys

import rfc8785


def mac(key, message):
    return hmac.digest(key.encode(), message, "sha256").hex()


def link_hash(link):
    return hashlib.sha256(rfc8785.dumps(link)).hexdigest()


def found_in(entry):
    """An entry's part and hash, and whether its content has gone."""
    digest = entry.get("digest", "")
    if "salt" in entry or "content" in entry:
        digest = mac(entry.get("salt", ""), entry.get("content", "").encode())
    return entry["part"], mac(digest, rfc8785.dumps(entry["facts"])), "salt" not in entry


def due_by(links):
    """The entries that there must be, and whether their content must have gone."""
    due = {}
    for link in links:
        removed = link.get("removed")
        for part, hash in list(due) if removed else []:
            if removed == "unstarted" or (removed, part) == ("pruned", "audit"):
                del due[part, hash]
            elif removed == "erased" or part == "calls":
                due[part, hash] = True
        due |= {(part, hash): False for part, all in link.get("adds", {}).items() for hash in all}
    return due


def is_in_order(links):
    """Or a new link could add a decision to an old run, or take the whole run away."""
    previous, ended, acted = None, False, False
    for link in links:
        parts = link.get("adds", {}).keys()
        if link.get("previous") != previous or (ended and parts - {"audit"}):
            return False
        if link.get("removed") == "unstarted" and (ended or acted):
            return False
        previous, ended = link_hash(link), ended or "ended" in link
        acted = acted or parts - {"run", "audit"}
    return True


def is_whole(chain):
    links = [each["link"] for each in chain["links"]]
    if not is_in_order(links):
        return False
    due = due_by(links)
    for entry in chain["entries"]:
        part, hash, is_empty = found_in(entry)
        emptied = due.pop((part, hash), None)
        if emptied is None or (emptied != is_empty and {"salt", "digest"} & entry.keys()):
            return False
    return not due


def faults(export, checkpoints):
    hashes, named, sums = set(), {}, [hashlib.sha256() for _ in checkpoints]
    for chain in map(json.loads, export):
        first = chain["links"][0]["link"]
        if not is_whole(chain):
            yield f"Changed: {first['run'] or 'the rules'}"
        own = {each["serial"]: link_hash(each["link"]) for each in chain["links"]}
        hashes.update(own.values())
        for each in chain["links"]:
            named |= each["link"].get("after", {}) if each["serial"] <= chain["through"] else {}
        for kept, sum in zip(checkpoints, sums, strict=True):
            serials = [serial for serial in own if serial <= kept["through"]]
            if serials and kept["tenant"] in (None, first["tenant"]):
                sum.update(own[serials[-1]].encode())
    if not hashes:
        yield "The export is empty."
    for whose in {named[hash] for hash in named.keys() - hashes}:
        yield f"Removed, cut or rewritten: {whose or 'the rules'}"
    for kept, sum in zip(checkpoints, sums, strict=True):
        if sum.hexdigest() != kept["sha256"]:
            yield f"Not as it was at {kept['at']}"


def lines(path):
    with open(path, encoding="utf-8-sig") as file:
        yield from (line for line in file if line.strip() and not line.startswith("#"))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    kept = [json.loads(line) for path in sys.argv[2:] for line in lines(path)]
    if wrong := list(faults(lines(sys.argv[1]), kept)):
        sys.exit("\n".join(wrong))
    print("The record is intact.")
