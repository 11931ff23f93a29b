#!/usr/bin/env python3
"""Verifies a whole export of a trail, as docs/trail-formats.md describes it.

Usage: verify_export.py EXPORT CHECKPOINT VERIFIER_KEY

It needs Python 3.11 and `pip install cryptography`, and nothing of Counterfoil.
"""

import json
import os
import re
import sys
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

CONTENT = ["entity", "actor", "tenant", "correlation_id", "traceparent", "content_type"]
IDENTITY = ["source", "id", "topic", "position", "type"]
TIMES = ["occurred_at", "recorded_at"]
OTHERS = ["index", "headers", "data", "bytes", "erased_by", "salt", "digest", "leaf"]
OWN_SOURCE = "counterfoil.trail"
KEY = re.compile(r'\s*[{,]\s*"(\w+)"\s*:\s*')


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def parse(line: str) -> dict[str, Any]:
    """A line's values, with `data` left as the text that it has there."""
    record: dict[str, Any] = {}
    end = 0
    while key := KEY.match(line, end):
        name = key[1]
        require(name in CONTENT + IDENTITY + TIMES + OTHERS, f"{name} is unknown")
        require(name not in record, f"{name} comes twice")
        # Python refuses to make a number of very many digits.
        decoder = json.JSONDecoder(parse_int=str if name == "data" else int)
        value, end = decoder.raw_decode(line, key.end())
        record[name] = line[key.end() : end] if name == "data" else value
    require(line[end:].strip() == "}", "it is malformed")
    return record


def field(value: bytes | str | int | None) -> bytes:
    if value is None:
        return b"\xff" * 4
    if isinstance(value, int):
        value = value.to_bytes(8, "big", signed=True)
    elif isinstance(value, str):
        value = value.encode()
    return len(value).to_bytes(4, "big") + value


def microseconds(time: str) -> int:
    require(not re.search(r"\.\d{7}", time), "its time is finer than a microsecond")
    since = datetime.fromisoformat(time) - datetime(1970, 1, 1, tzinfo=UTC)
    return since // timedelta(microseconds=1)


def payload(record: dict[str, Any]) -> bytes | None:
    shown = record["data"].encode() if "data" in record else None
    if "bytes" not in record:
        return shown
    exact = b64decode(record["bytes"], validate=True)
    one_line = re.sub(rb"[\r\n]", b" ", exact).strip()
    require(shown in (None, one_line), "its data is not what its bytes hold")
    return exact


def leaf_hash(record: dict[str, Any]) -> bytes:
    content = [record[name] for name in CONTENT] + [payload(record)]
    for header in sorted(record["headers"].items()):
        content += header
    digest = b64decode(record["digest"])
    if record["erased_by"] is None:
        salted = b"".join(map(field, [b64decode(record["salt"]), *content]))
        require(sha256(salted).digest() == digest, "its content was altered")
    else:
        is_blank = all(value is None for value in [record["salt"], *content])
        require(is_blank and record["source"] != OWN_SOURCE, "it is not erased")
    values = [record[name] for name in IDENTITY]
    values += [microseconds(record[name]) for name in TIMES]
    leaf = b"\x01" + b"".join(map(field, [*values, digest]))
    hashed = sha256(b"\x00" + leaf).digest()
    require(hashed == b64decode(record["leaf"]), "its fields were altered")
    return hashed


def root(leaves: list[bytes]) -> bytes:
    if len(leaves) < 2:
        return leaves[0] if leaves else sha256().digest()
    split = 1 << ((len(leaves) - 1).bit_length() - 1)
    return sha256(b"\x01" + root(leaves[:split]) + root(leaves[split:])).digest()


def open_checkpoint(note: str, verifier_key: str) -> tuple[int, bytes]:
    """The size and the root, if that key signed them."""
    name, _, encoded = verifier_key.strip().split("+", 2)
    key = b64decode(encoded)
    key_id = sha256(name.encode() + b"\n" + key).digest()[:4]
    text, signatures = note.rsplit("\n\n", 1)
    origin, size, signed_root = text.split("\n")[:3]
    for line in signatures.splitlines():
        _, signer, signature = line.split(" ")
        if signer == name == origin and b64decode(signature)[:4] == key_id:
            public = Ed25519PublicKey.from_public_bytes(key[1:])
            public.verify(b64decode(signature)[4:], f"{text}\n".encode())
            return int(size), b64decode(signed_root)
    raise ValueError("the checkpoint is not signed by that key")


def read_leaves(export: Path, size: int) -> list[bytes]:
    leaves = []
    erased: dict[int, int] = {}
    with export.open(encoding="utf-8", newline="\n") as lines:
        for index, line in enumerate(lines):
            try:
                record = parse(line)
                require(record["index"] == index, "it is missing")
                leaves.append(leaf_hash(record))
            except (KeyError, TypeError, ValueError) as error:
                raise ValueError(f"record {index}: {error}") from error
            if record["erased_by"] is not None:
                erased[index] = record["erased_by"]
            if (record["source"], record["type"]) == (OWN_SOURCE, "counterfoil.erased"):
                if index >= size:
                    print(f"The erasure in record {index} is not signed")
                for first, last in json.loads(record["data"])["records"]:
                    for named in range(first, min(last + 1, index)):
                        if erased.get(named) == index:
                            del erased[named]
    require(not erased, f"record {min(erased, default=0)}: no erasure names it")
    return leaves


def verify(export: str, checkpoint: str, verifier_key: str) -> str:
    if os.path.isfile(verifier_key):
        verifier_key = Path(verifier_key).read_text("utf-8").strip()
    size, signed = open_checkpoint(Path(checkpoint).read_text("utf-8"), verifier_key)
    leaves = read_leaves(Path(export), size)
    require(len(leaves) >= size, f"record {len(leaves)}: it is missing")
    require(leaves, "the export is empty, so there is nothing to verify")
    require(root(leaves[:size]) == signed, "these are not the records that were signed")
    return f"{size} records are as signed, and {len(leaves) - size} are not signed"


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    try:
        print(verify(*sys.argv[1:]))
    except InvalidSignature:
        sys.exit("FAILED: the checkpoint's signature is false")
    except (OSError, ValueError) as error:
        sys.exit(f"FAILED: {error}")
