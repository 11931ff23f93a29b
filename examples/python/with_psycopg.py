"""Stages an event with its order, and applies it once although it arrives twice."""

import os

import psycopg
from psycopg.types.json import Json


def place_order(db: psycopg.Connection, item: str) -> str:
    with db.transaction():
        [(order,)] = db.execute(
            "INSERT INTO orders (item) VALUES (%s) RETURNING id", [item]
        )
        [(event_id,)] = db.execute(
            "SELECT counterfoil.stage(type => %s, entity => %s, data => %s)",
            ["order.placed", f"order/{order}", Json({"item": item})],
        )
    return str(event_id)


def reserve(db: psycopg.Connection, source: str, event_id: str, item: str) -> bool:
    """Acknowledge the message once this has returned, whatever it returns."""
    with db.transaction():
        [(is_new,)] = db.execute(
            "SELECT counterfoil.claim(consumer => %s, source => %s, id => %s)",
            ["warehouse", source, event_id],
        )
        if is_new:
            db.execute("INSERT INTO reservations (item) VALUES (%s)", [item])
    return bool(is_new)


def main() -> None:
    # Without autocommit, a `transaction` block after any other statement is only a
    # savepoint, and leaving it commits nothing.
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
        event_id = place_order(db, "lamp")
        # A consumer takes these from the message: ce-source, ce-id and the body.
        for _ in range(2):
            print("applied" if reserve(db, "shop", event_id, "lamp") else "duplicate")


if __name__ == "__main__":
    main()
