"""A seeded workload on PostgreSQL: changes, migrations, snapshots and the connector's mishaps.

`orders` has a primary key and gets every kind of change. `visits` has none, and only gets inserts.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random

from harness.connector import Connector
from harness.postgres import Database, Session

_TABLES = """
CREATE TABLE orders (
    id int PRIMARY KEY, tenant int NOT NULL, region text NOT NULL, title text DEFAULT 'untitled',
    quantity int, amount numeric(10,2), code int, coupon text, placed timestamptz NOT NULL,
    due date, notes text STORAGE EXTERNAL, receipt bytea STORAGE EXTERNAL,
    items int[] STORAGE EXTERNAL
);
CREATE TABLE visits (at timestamp NOT NULL, page text)"""
_IDS = 90
_REGIONS = ("north", "south", "east")


@dataclass(frozen=True)
class Ambiguity:
    """Something that the events cannot tell, and so a reason for a mirror to stop once."""

    table: str
    flag: str
    """The flag that resolves it, which is `weir write`'s or `weir alter`'s."""
    value: str
    """The flag's value, as someone who knows what happened would give it."""
    needs_snapshot: bool = False
    """Whether only an incremental snapshot can bring the rows' true values."""


class Shop:
    def __init__(self, database: Database, connector: Connector, seed: int) -> None:
        self._database, self._connector, self._random = database, connector, Random(seed)
        self.ambiguities: list[Ambiguity] = []
        self._key = ["id"]
        self._required = {"tenant", "region", "placed"}
        self._places = 2
        database.run(_TABLES)
        self._columns = database.columns("orders")

    def steps(self) -> Iterator[str]:
        """Does every kind of step once, in an order of the seed's, and yields after each."""
        for number in range(_IDS // 2):
            self._insert(self._database, number % 2)
        self._visit(self._database, rows=20)
        self._connector.start_and_die(records=self._random.randrange(5, 50))
        yield "the connector dies in its first snapshot"
        self._change(10)
        self._allow_snapshot_stop("orders", "visits")
        self._connector.start()
        yield "the connector takes its first snapshot again"

        # These may be sent twice, so a crash takes some of them along.
        repeatable = [
            self._overlap,
            self._overlap,
            self._truncate,
            self._add_column,
            self._add_column_with_default,
            self._add_column_with_zero_default,
            self._add_column_with_function_default,
            self._add_nullable_column_with_default,
            self._drop_or_add_again,
            self._drop_or_add_again,
            self._rename_column,
            self._widen_decimal,
            self._widen_integer,
            self._turn_number_to_text,
        ]
        others = [
            self._restart,
            self._change_primary_key,
            self.take_incremental_snapshot,
            self._take_quiet_blocking_snapshot,
            self._take_busy_blocking_snapshot,
            self._lose_slot,
        ]
        self._random.shuffle(repeatable)
        crashes = [[repeatable.pop() for _ in range(self._random.randint(1, 3))] for _ in range(2)]
        plan = [(False, [step]) for step in repeatable + others] + [(True, it) for it in crashes]
        self._random.shuffle(plan)
        for ends_in_crash, steps in plan:
            if ends_in_crash:
                self._connector.hold_offsets()
            for step in steps:
                self._change(8)
                step()
                self._change(8)
                self._connector.catch_up()
                yield step.__name__.strip("_").replace("_", " ")
            if ends_in_crash:
                self._connector.kill()
                self.ambiguities.append(Ambiguity("visits", "--on-repeat", "skip"))
                self._change(8)
                self._connector.start()
                yield f"the connector is killed, and sends the last {len(steps)} steps again"

    def _value(self, name: str) -> str:
        """A random literal for a column."""
        random, kind = self._random, self._columns[name]
        if name not in self._required and random.random() < 0.15:
            return "NULL"
        number = random.randrange(-(10**6), 10**6)
        # PostgreSQL moves a value of over 2 kB out of its row.
        repeats = random.choice((1, 600, 600))
        moment = datetime(2024, 1, 1) + timedelta(days=number // 40, microseconds=number)
        by_name = {
            "tenant": random.randrange(3),
            "region": random.choice(_REGIONS),
            "notes": f"{number:07} " * repeats,
            "remarks": f"{number:07} " * repeats,
        }
        by_type = {
            "integer": number,
            "bigint": number * 10**12 + 1,
            "numeric": f"{number}e-{self._places}",
            "boolean": number % 2,
            "text": random.choice(("", f"größe, {number}", f'"{number}"')),
            "uuid": f"{abs(number):032}",
            "date": moment.date(),
            "timestamp with time zone": f"{moment}+02",
            "bytea": "\\x" + f"{abs(number):08x}" * repeats,
            "integer[]": "{" + ",".join([str(number % 100)] * repeats) + "}",
        }
        return f"'{by_name.get(name, by_type[kind])}'"

    def _id(self, lane: int) -> int:
        """Each of two transactions keeps to its lane, so that neither waits for the other."""
        return self._random.randrange(lane, _IDS, 2)

    def _pick(self, session: Session, lane: int) -> str:
        """The condition for one of the lane's rows."""
        key = ", ".join(self._key)
        rows = session.run(f"SELECT {key} FROM orders WHERE id % 2 = {lane} ORDER BY {key}")
        return f"({key}) = ({self._random.choice(rows).replace('|', ', ')})" if rows else "false"

    def _assignments(self) -> str:
        names = [name for name in self._columns if name not in self._key]
        chosen = self._random.sample(names, self._random.randint(1, 3))
        if "region" not in chosen and self._random.random() < 0.3:
            chosen.append("region")
        return ", ".join(f"{name} = {self._value(name)}" for name in chosen)

    def _insert(self, session: Session, lane: int) -> None:
        values = [
            str(self._id(lane)) if name == "id" else self._value(name) for name in self._columns
        ]
        session.run(f"INSERT INTO orders VALUES ({', '.join(values)}) ON CONFLICT DO NOTHING")

    def _update(self, session: Session, lane: int) -> None:
        session.run(f"UPDATE orders SET {self._assignments()} WHERE {self._pick(session, lane)}")

    def _update_many(self, session: Session, lane: int) -> None:
        rows = f"id % 10 = {self._id(lane) % 10}"
        session.run(f"UPDATE orders SET {self._assignments()} WHERE {rows}")

    def _delete(self, session: Session, lane: int) -> None:
        session.run(f"DELETE FROM orders WHERE {self._pick(session, lane)}")

    def _change_key(self, session: Session, lane: int) -> None:
        new, more = self._id(lane), self._random.choice(("", f", {self._assignments()}"))
        session.run(
            f"UPDATE orders SET id = {new}{more} WHERE {self._pick(session, lane)} "
            f"AND NOT EXISTS (SELECT FROM orders WHERE id = {new})"
        )

    def _visit(self, session: Session, _lane: int = 0, rows: int = 2) -> None:
        """Many of the rows are equal, and each must be in the mirror."""
        for _ in range(rows):
            day, page = self._random.randint(1, 3), self._random.choice(("'/'", "'/cart'", "NULL"))
            session.run(f"INSERT INTO visits VALUES ('2024-01-0{day} 10:00', {page})")

    def _do_one(self, session: Session, lane: int) -> None:
        weights: dict[Callable[[Session, int], None], int] = {
            self._insert: 5,
            self._update: 5,
            self._update_many: 1,
            self._delete: 2,
            self._change_key: 4,
            self._visit: 2,
        }
        [change] = self._random.choices(list(weights), list(weights.values()))
        change(session, lane)

    def _change(self, transactions: int) -> None:
        for _ in range(transactions):
            self._database.run("BEGIN")
            for _ in range(self._random.choice((1, 1, 4))):
                self._do_one(self._database, self._random.randrange(2))
            self._database.run("ROLLBACK" if self._random.random() < 0.1 else "COMMIT")

    def _overlap(self) -> None:
        """The log has the two transactions' changes in turn, so the events' positions go back."""
        sessions = [self._database, Session(self._database.port, self._database.name)]
        for session in sessions:
            session.run("BEGIN")
        for number in range(16):
            self._do_one(sessions[number % 2], number % 2)
        for session in self._random.sample(sessions, 2):
            session.run("COMMIT")
        sessions[1].close()

    def _truncate(self) -> None:
        self._database.run("BEGIN")
        self._update_many(self._database, 0)
        self._database.run("TRUNCATE orders")
        for number in range(_IDS // 2):
            self._insert(self._database, number % 2)
        self._database.run("COMMIT")

    def _migrate(self, change: str) -> None:
        """A migration sends no event, so a change follows it that shows the new schema.

        The connector looks up defaults and keys in the catalog as it is when it gets to a change.
        So it catches up first, as docs/debezium-connector.md says that it must.
        """
        self._connector.catch_up()
        self._database.run(f"ALTER TABLE orders {change}")
        self._columns = self._database.columns("orders")
        self._database.run("UPDATE orders SET due = due WHERE id = (SELECT min(id) FROM orders)")

    def _add_column(self) -> None:
        self._migrate("ADD channel text")

    def _add_column_with_default(self) -> None:
        self._required.add("priority")
        self._migrate("ADD priority int NOT NULL DEFAULT 5")

    def _add_column_with_zero_default(self) -> None:
        self._required.add("is_gift")
        self.ambiguities.append(Ambiguity("orders", "--fill", "is_gift=false"))
        self._migrate("ADD is_gift boolean NOT NULL DEFAULT false")

    def _add_column_with_function_default(self) -> None:
        self._required.add("token")
        self.ambiguities.append(Ambiguity("orders", "--fill", "token=", needs_snapshot=True))
        self._migrate("ADD token uuid NOT NULL DEFAULT gen_random_uuid()")

    def _add_nullable_column_with_default(self) -> None:
        """The events would be the same if the default had been set later, and old rows had null."""
        self.ambiguities.append(Ambiguity("orders", "--fill", "rating=3"))
        self._migrate("ADD rating int DEFAULT 3")

    def _drop_or_add_again(self) -> None:
        self._migrate("DROP coupon" if "coupon" in self._columns else "ADD coupon text")

    def _rename_column(self) -> None:
        old, new = self._random.choice((("notes", "remarks"), ("title", "heading")))
        self.ambiguities.append(Ambiguity("orders", "--rename", f"{old}={new}"))
        self._migrate(f"RENAME {old} TO {new}")

    def _widen_decimal(self) -> None:
        self._places = 4
        self._migrate("ALTER amount TYPE numeric(14,4)")

    def _widen_integer(self) -> None:
        self._migrate("ALTER quantity TYPE bigint")

    def _turn_number_to_text(self) -> None:
        self._migrate("ALTER code TYPE text")

    def _change_primary_key(self) -> None:
        """Debezium asks for a stop of the writes and of the connector."""
        self._connector.stop()
        self._database.run("ALTER TABLE orders DROP CONSTRAINT orders_pkey")
        self._database.run("ALTER TABLE orders ADD PRIMARY KEY (tenant, id)")
        self._key = ["tenant", "id"]
        self.ambiguities.append(Ambiguity("orders", "--key", "tenant,id"))
        self._connector.start()

    def _restart(self) -> None:
        self._connector.stop()
        self._change(8)
        self._connector.start()

    def _allow_snapshot_stop(self, *tables: str) -> None:
        self.ambiguities += [Ambiguity(table, "--on-snapshot", "replace") for table in tables]

    def take_incremental_snapshot(self) -> None:
        with self._connector.snapshot("incremental", "orders"):
            self._change(15)

    def _take_quiet_blocking_snapshot(self) -> None:
        """It has every row that a mirror of `orders` has."""
        self._connector.catch_up()
        with self._connector.snapshot("blocking", "orders", "visits"):
            self._allow_snapshot_stop("visits")

    def _take_busy_blocking_snapshot(self) -> None:
        """It lacks rows whose deletes are yet to be sent.

        Those deletes can also remove a row that it has, before a key change brings that row back
        without its large values.
        """
        with self._connector.snapshot("blocking", "orders"):
            self._allow_snapshot_stop("orders")
            self.ambiguities.append(Ambiguity("orders", "--on-unfilled", "null", True))
            self._change(15)

    def _lose_slot(self) -> None:
        self._connector.stop()
        self._connector.lose_slot()
        self._change(15)
        self._allow_snapshot_stop("orders", "visits")
        self._connector.start()
