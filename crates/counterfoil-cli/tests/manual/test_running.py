"""The manual's SQL and its tutorial run. The PG* variables name a throwaway server."""

import os
import re
import socket
import sqlite3
import subprocess
from contextlib import closing

from pages import BINARY, DOCS, FENCE, blocks, ok, prose

SERVER = f"127.0.0.1:{os.environ['PGPORT']}"
TABLES = """CREATE TABLE tasks (id integer PRIMARY KEY, state text);
    CREATE TABLE stock (item text, reserved integer);
    INSERT INTO tasks VALUES (42, 'open');"""


def test_sql_blocks_run(tmp_path):
    ok("psql", "-d", "postgres", "-c", "CREATE DATABASE app", "-c", "CREATE ROLE app")
    postgres = f"postgres://{os.environ['PGUSER']}@{SERVER}/app"
    psql = ("psql", postgres, "-Atv", "ON_ERROR_STOP=1")
    with closing(sqlite3.connect(tmp_path / "app.db")) as sqlite:
        sqlite.executescript(f"PRAGMA foreign_keys = ON; {TABLES}")
        ok(*psql, input=TABLES)
        for url in postgres, f"sqlite://{tmp_path}/app.db":
            ok(BINARY, "migrate", "--database", url)
            ok(BINARY, "watch", "tasks", "--database", url)
        for _, text in blocks("sql"):
            if "counterfoil_" in text:
                sqlite.executescript(text)
            else:
                ok(*psql, input=text)

    functions = re.findall(
        r"^\| \[`(\w+)`\]\S+ (.*)", prose(DOCS / "sql.md"), re.MULTILINE
    )
    assert len(functions) == 3
    for name, row in functions:
        query = f"SELECT unnest(proargnames) FROM pg_proc WHERE oid = 'counterfoil.{name}'::regproc"
        assert set(re.findall(r"`(\w+)`", row)) == set(ok(*psql, input=query).split())


def test_getting_started_prints_what_it_shows(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    page = (DOCS / "getting-started.md").read_text()
    page = page.replace("@localhost/", f"@{SERVER}/").replace(":7171", f":{port}")
    script, shown = "trap 'kill $(jobs -p); wait' EXIT\n", []
    for kind, text in FENCE.findall(page):
        if kind == "sh":
            script += text
        elif kind == "text":
            shown += text.splitlines()
        else:
            (tmp_path / text.partition("\n")[0].removeprefix("# ")).write_text(text)

    # `timeout` ends the script's children too.
    printed = subprocess.check_output(
        ["timeout", "180", "bash", "-euo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{BINARY.parent}:{os.environ['PATH']}"},
        text=True,
    )
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for line in shown:
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("…")))
        assert any(re.fullmatch(pattern, got) for got in lines), (
            f"{line}\nis not in\n{printed}"
        )
