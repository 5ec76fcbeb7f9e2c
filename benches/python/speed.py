"""The decorator and DBOS against the disk under them. `docs/speed.md` has the method."""

import argparse
import asyncio
import contextlib
import multiprocessing
import os
import sqlite3
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeAlias

from action_journal import Journal

FLOOR_BYTES = 4 << 20
REASON = (
    "The parcel arrived two weeks late with both corners crushed, and the customer has "
    "asked for the money back."
)

Turn: TypeAlias = Callable[[], int]
"""Runs some operations, and returns how many."""


def new_orders(count: int) -> list[str]:
    return [f"refund:{uuid.uuid4().hex}" for _ in range(count)]


def refund(order: str, cents: int, currency: str, reason: str) -> str:
    return f"The bank has accepted {order}, and it will settle within two days."


async def refund_async(order: str, cents: int, currency: str, reason: str) -> str:
    return refund(order, cents, currency, reason)


def floor(folder: Path) -> Turn:
    file, record = os.open(folder / "floor", os.O_CREAT | os.O_RDWR), b"x" * 512
    for offset in range(0, FLOOR_BYTES, 4096):
        os.pwrite(file, bytes(4096), offset)
    os.fsync(file)

    def turn() -> int:
        for offset in range(0, FLOOR_BYTES, len(record)):
            os.pwrite(file, record, offset)
            os.fdatasync(file)
        return FLOOR_BYTES // len(record) // 2

    return turn


def decorator(folder: Path) -> Turn:
    tool = Journal(folder).tool(id="{order}")(refund)
    return lambda: len([tool(order, 5000, "EUR", REASON) for order in new_orders(10_000)])


def threads(folder: Path, count: int) -> Turn:
    tool, pool = Journal(folder).tool(id="{order}")(refund), ThreadPoolExecutor(count)

    def caller(calls: int) -> int:
        return len([tool(order, 5000, "EUR", REASON) for order in new_orders(calls)])

    return lambda: sum(pool.map(caller, [16_384 // count] * count))


def tasks(folder: Path, count: int) -> Turn:
    tool = Journal(folder).tool(id="{order}")(refund_async)

    async def caller() -> int:
        return len([await tool(it, 5000, "EUR", REASON) for it in new_orders(8192 // count)])

    async def turn() -> int:
        return sum(await asyncio.gather(*(caller() for _ in range(count))))

    return lambda: asyncio.run(turn())


def dbos(folder: Path, journal_mode: str) -> Turn:
    from dbos import DBOS, SetWorkflowID

    path = folder / "dbos.sqlite"
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA journal_mode = {journal_mode}")
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"})
    step = DBOS.step()(refund)

    @DBOS.workflow()
    def workflow(order: str, cents: int, currency: str, reason: str) -> str:
        return step(order, cents, currency, reason)

    def once(order: str) -> str:
        with SetWorkflowID(order):
            return workflow(order, 5000, "EUR", REASON)

    DBOS.launch()
    return lambda: len([once(order) for order in new_orders(200)])


CONTENDERS: dict[str, Callable[[Path], Turn]] = {
    "The floor": floor,
    "Python, a decorated `def`": decorator,
    "… in 8 threads": lambda folder: threads(folder, 8),
    "Python, a decorated `async def`": lambda folder: tasks(folder, 1),
    "… in 64 tasks": lambda folder: tasks(folder, 64),
    "DBOS on SQLite, as it comes": lambda folder: dbos(folder, "DELETE"),
    "… in WAL mode": lambda folder: dbos(folder, "WAL"),
}

TARGETS = {
    "Python, a decorated `def`": 0.75,
    "Python, a decorated `async def`": 0.55,
    "… in 64 tasks": 2.5,
}


def serve(name: str, folder: Path, parent: Connection) -> None:
    """Each has a process of its own, since DBOS allows one instance in each."""
    turn = CONTENDERS[name](folder)
    while True:
        start = time.perf_counter()
        parent.send(turn() / (time.perf_counter() - start))
        parent.recv()


def measure(parent: Path, rounds: int) -> dict[str, list[float]]:
    pipes: dict[str, Connection] = {}
    for name in CONTENDERS:
        pipes[name], theirs = multiprocessing.Pipe()
        folder = Path(tempfile.mkdtemp(dir=parent))
        multiprocessing.Process(target=serve, args=(name, folder, theirs), daemon=True).start()
        theirs.close()
        pipes[name].recv()  # The first turn only warms it up.
    names = list(CONTENDERS)
    rates: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            time.sleep(0.15)
            pipes[name].send(None)
            rates[name].append(pipes[name].recv())
        names.append(names.pop(0))
    for child in multiprocessing.active_children():
        child.kill()
        child.join()
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--dir", default=".", help="a folder on the disk to measure")
    parser.add_argument("--no-head", action="store_true", help="print only the table's rows")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as parent:
        rates = measure(Path(parent).resolve(), options.rounds)
    floors = rates.pop("The floor")
    if not options.no_head:
        print("| Measure | Result | Target | Detail |\n|---|--:|--:|---|")
    for name, own in rates.items():
        ratios = [rate / floor for rate, floor in zip(own, floors, strict=True)]
        result = (
            f"{statistics.median(ratios):.2f} \u00d7 ({min(ratios):.2f}\u2013{max(ratios):.2f})"
        )
        detail = f"{statistics.median(own):,.0f} a second; floor {statistics.median(floors):,.0f}"
        target = ""
        if least := TARGETS.get(name):
            is_missed = statistics.median(ratios) < least
            target = f"≥ {least} \u00d7" + (", **missed**" if is_missed else "")
        print(f"| {name} | {result} | {target} | {detail} |")


if __name__ == "__main__":
    main()
