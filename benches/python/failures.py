"""Counts duplicates, losses and work for a person under faults. `docs/http.md` has the method."""

import argparse
import collections
import contextlib
import functools
import multiprocessing
import random
import sys
import tempfile
import threading
import zipfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import httpx

sys.path.append(str(Path(__file__).resolve().parents[2] / "python/tests"))
from provider import Provider

# What each send meets, in parts of a thousand. The strings are faults of the test provider.
MIX: dict[Any, int] = {
    None: 697,
    "refuse_connection": 30,
    401: 10,
    402: 40,
    429: 60,
    503: 20,
    500: 3,
    "stall": 30,
    "lose_request": 20,
    "lose_reply": 40,
    "lose_decline": 5,
    "kill_before": 15,
    "kill_during": 15,
    "kill_after": 15,
}
DELIVERIES = 12
PROCESSES = multiprocessing.get_context("forkserver")

Post: TypeAlias = Callable[[str, str | None], httpx.Response]
"""Sends a body under a key, and returns the answer whatever its status."""
Pay: TypeAlias = Callable[[str], object]


class Setup(NamedTuple):
    folder: Path
    url: str
    client: httpx.Client
    post: Post


def requests_of(order: str) -> list[str]:
    """Every fourth operation makes two requests."""
    return [f"charge={order}", f"transfer={order}"][: 2 if int(order) % 4 == 0 else 1]


def this_build(setup: Setup) -> Pay:
    from action_journal import HttpProfile, Journal, journaled

    journaled(setup.client)

    @Journal(setup.folder).tool(id="pay:{order}", http=HttpProfile(setup.url, like="stripe"))
    def pay(order: str) -> None:
        for body in requests_of(order):
            setup.post(body, None).raise_for_status()

    return pay


def is_declined(post: Post, body: str, key: str) -> bool:
    response = post(body, key)
    return response.status_code == 402 or not response.raise_for_status()


def with_one_key(send: Callable[[str, str], bool], body: str, key: str) -> None:
    if send(body, key):
        raise RuntimeError("declined")


def with_new_keys(send: Callable[[str, str], bool], body: str, key: str) -> None:
    """What a user writes who knows that the provider replays a decline."""
    if all(send(body, f"{key}:{number}") for number in range(DELIVERIES)):
        raise RuntimeError("declined")


def release(setup: Setup, keys: Callable[..., None], **options: Any) -> Pay:
    from action_journal import Journal, current_attempt

    @Journal(setup.folder).tool(id="pay:{order}", **options)
    def pay(order: str) -> None:
        for number, body in enumerate(requests_of(order)):
            key = f"{current_attempt().idempotency_key}:{number}"
            keys(functools.partial(is_declined, setup.post), body, key)

    return pay


def dbos(setup: Setup, keys: Callable[..., None]) -> Pay:
    from dbos import DBOS, SetWorkflowID

    database = f"sqlite:///{setup.folder}.sqlite"
    DBOS(config={"name": "bench", "system_database_url": database, "log_level": "CRITICAL"})

    @DBOS.step(retries_allowed=True, max_attempts=DELIVERIES, interval_seconds=0, backoff_rate=1)
    def send(body: str, key: str) -> bool:
        return is_declined(setup.post, body, key)

    @DBOS.workflow()
    def workflow(order: str) -> None:
        for number, body in enumerate(requests_of(order)):
            keys(send, body, f"{DBOS.workflow_id}:{number}")

    def pay(order: str) -> None:
        with SetWorkflowID(order):
            workflow(order)

    DBOS.launch()
    return pay


DECLARED = {"idempotent_for": 23 * 3600}
CONTENDERS: dict[str, Callable[[Setup], Pay]] = {
    "This build, with `http=`": this_build,
    "0.1.0, passing its key": functools.partial(release, keys=with_one_key),
    "0.1.0, with `idempotent_for` too": functools.partial(release, keys=with_one_key, **DECLARED),
    "0.1.0, with new keys by hand too": functools.partial(release, keys=with_new_keys, **DECLARED),
    "DBOS, with step retries and a key": functools.partial(dbos, keys=with_one_key),
    "DBOS, with new keys by hand too": functools.partial(dbos, keys=with_new_keys),
}


def work(
    name: str, package: Path, folder: Path, url: str, orders: Connection, sends: Connection
) -> None:
    """A worker. It asks before and after each send, so that the parent can choose the fault."""
    sys.path.insert(0, str(package))
    client, turn = httpx.Client(trust_env=False, verify=False), threading.Lock()

    def post(body: str, key: str | None) -> httpx.Response:
        with turn:
            sends.send(body)
            timeout = sends.recv()
            try:
                headers = {"Idempotency-Key": key} if key else {}
                return client.post(url, content=body, headers=headers, timeout=timeout)
            finally:
                sends.send(None)
                sends.recv()

    pay = CONTENDERS[name](Setup(folder, url, client, post))
    while True:
        order = orders.recv()
        try:
            pay(order)
            orders.send(True)
        except Exception:
            orders.send(False)


class Run:
    """A queue that delivers each order until it is done, and restarts a worker that was killed."""

    def __init__(self, name: str, package: Path, folder: Path, seed: int) -> None:
        self.provider, self.seed = Provider(), seed
        self.arguments = name, package, folder, self.provider.url
        self.sends: collections.Counter[str] = collections.Counter()
        self.kills = 0
        self.start_worker()

    def start_worker(self) -> None:
        (self.orders, orders), (self.asks, asks) = PROCESSES.Pipe(), PROCESSES.Pipe()
        self.worker = PROCESSES.Process(
            target=work, args=(*self.arguments, orders, asks), daemon=True
        )
        self.worker.start()

    def deliver(self, order: str) -> bool:
        self.orders.send(order)
        with contextlib.suppress(EOFError, ConnectionError):
            while self.asks in multiprocessing.connection.wait([self.asks, self.orders]):
                self.allow_send(self.asks.recv())
            return bool(self.orders.recv())
        self.worker.join()
        if self.worker.exitcode != -9:
            sys.exit("a worker has failed")
        self.kills += 1
        self.start_worker()
        return False

    def allow_send(self, body: str) -> None:
        # The nth send of a request meets the same fault, whichever contender makes it.
        self.sends[body] += 1
        chance = random.Random(f"{self.seed} {body} {self.sends[body]}")
        [fault] = chance.choices(list(MIX), list(MIX.values()))
        instead = {"kill_during": self.kill, "kill_after": None}
        self.provider.faults = collections.deque([instead.get(fault, fault)])
        if fault == "kill_before":
            self.kill()
        elif fault == "refuse_connection":
            self.provider.close()
        self.asks.send(httpx.Timeout(60, read=0.05 if fault == "stall" else 60))
        self.asks.recv()
        if fault == "kill_after":
            self.kill()
        elif fault == "refuse_connection":
            self.provider.open()
        elif fault == "stall":
            self.provider.has_stalled.acquire()
        self.asks.send(None)

    def kill(self) -> None:
        self.worker.kill()
        multiprocessing.connection.wait([self.worker.sentinel])

    def count(self, operations: int) -> list[int]:
        orders = [str(number) for number in range(operations)]
        done = {it for it in orders if any(self.deliver(it) for _ in range(DELIVERIES))}
        self.kill()
        self.provider.finish_stalled()
        effects = collections.Counter(self.provider.effects)
        duplicated = [it for it in orders if any(effects[body] > 1 for body in requests_of(it))]
        lost = [it for it in done if any(effects[body] == 0 for body in requests_of(it))]
        return [len(duplicated), len(lost), len(orders) - len(done), self.sends.total(), self.kills]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="of this build")
    parser.add_argument("released_wheel", type=Path)
    parser.add_argument("--operations", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="run the contenders whose names start with this")
    options = parser.parse_args()
    # Each kill starts a new worker, which should not have to import these again.
    PROCESSES.set_forkserver_preload(
        [
            "dbos",
            "httpcore",
            "httpx",
            "pydantic.type_adapter",
            "pydantic.fields",
            "sqlalchemy.dialects.sqlite",
        ]
    )
    print("| | Duplicated | Lost | Left for a person | Sends | Kills |\n|---|--:|--:|--:|--:|--:|")
    for name in filter(lambda name: name.startswith(options.only), CONTENDERS):
        with tempfile.TemporaryDirectory() as folder:
            wheel = options.released_wheel if name.startswith("0.1.0") else options.wheel
            zipfile.ZipFile(wheel).extractall(package := Path(folder, "package"))
            counts = Run(name, package, Path(folder, "state"), options.seed).count(
                options.operations
            )
        print(f"| {name} | {' | '.join(f'{count:,}' for count in counts)} |", flush=True)


if __name__ == "__main__":
    main()
