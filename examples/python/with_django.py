"""Staging and claiming with Django, whose statements each commit alone by default.

Outside `transaction.atomic`, a crash after `save()` loses the event, and a crash after
a claim loses its effect. So both helpers refuse to run there. Do not stage in
`transaction.on_commit` either: that runs after the change has committed.
"""

import json
import os

import django
from django.conf import settings
from django.db import connection, models, transaction
from psycopg.conninfo import conninfo_to_dict

options = conninfo_to_dict(os.environ["DATABASE_URL"])
database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
settings.configure(DATABASES={"default": {**database, "OPTIONS": options}})
django.setup()


class Order(models.Model):
    item: "models.TextField[str, str]" = models.TextField()

    class Meta:
        app_label = "shop"
        db_table = "orders"


class Reservation(models.Model):
    item: "models.TextField[str, str]" = models.TextField()

    class Meta:
        app_label = "warehouse"
        db_table = "reservations"


def call(sql: str, *values: str) -> object:
    if not connection.in_atomic_block:
        raise transaction.TransactionManagementError("use transaction.atomic")
    with connection.cursor() as cursor:
        cursor.execute(sql, values)
        return cursor.fetchone()[0]


def stage(event_type: str, entity: str, data: object) -> str:
    sql = "SELECT counterfoil.stage(type => %s, entity => %s, data => %s)"
    return str(call(sql, event_type, entity, json.dumps(data)))


def claim(consumer: str, source: str, event_id: str) -> bool:
    sql = "SELECT counterfoil.claim(consumer => %s, source => %s, id => %s)"
    return bool(call(sql, consumer, source, event_id))


@transaction.atomic
def place_order(item: str) -> str:
    order = Order.objects.create(item=item)
    return stage("order.placed", f"order/{order.pk}", {"item": item})


@transaction.atomic
def reserve(source: str, event_id: str, item: str) -> bool:
    """Acknowledge the message once this has returned, whatever it returns."""
    is_new = claim("warehouse", source, event_id)
    if is_new:
        Reservation.objects.create(item=item)
    return is_new


def main() -> None:
    try:
        stage("order.placed", "order/0", {"item": "lamp"})
    except transaction.TransactionManagementError:
        print("refused outside a transaction")

    event_id = place_order("lamp")
    # A consumer takes these from the message: ce-source, ce-id and the body.
    for _ in range(2):
        print("applied" if reserve("shop", event_id, "lamp") else "duplicate")


if __name__ == "__main__":
    main()
