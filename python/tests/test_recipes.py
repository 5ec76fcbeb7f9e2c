"""Runs the files of docs/python-recipes.md as they are printed."""

import contextlib
import importlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from action_journal import Unknown

PAGE = (Path(__file__).parents[2] / "docs/python-recipes.md").read_text()
FILES = dict(re.findall(r"```python\n# (\w+)\.py\n(.*?)```", PAGE, re.DOTALL))

FILES["auth"] = """
from fastapi import Header

def current_shop(shop: str = Header()):
    return shop
"""

FILES["celeryconfig"] = """
broker_url, result_backend = "filesystem://", "file://./results"
broker_transport_options = dict(data_folder_in="queue", data_folder_out="queue")
broker_transport_options["polling_interval"] = 0.05
"""


@pytest.fixture
def recipe(tmp_path, monkeypatch, bank):
    for name, text in FILES.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("BANK_URL", bank.url)
    yield importlib.import_module
    for name in FILES:
        sys.modules.pop(name, None)


def test_celery_worker_retries_a_refusal_and_not_a_lost_reply(recipe, journal, bank, monkeypatch):
    os.mkdir("queue"), os.mkdir("results")
    monkeypatch.setenv("CELERY_CONFIG_MODULE", "celeryconfig")
    task = recipe("tasks").refund_task
    argv = [
        "-m",
        "celery",
        "-A",
        "tasks",
        "worker",
        "--concurrency",
        "1",
        "--without-mingle",
        "--without-gossip",
    ]
    with subprocess.Popen([sys.executable, *argv], start_new_session=True) as worker:
        try:
            first, deadline = task.delay("r-1", "17", 5000), time.monotonic() + 120
            while not journal.operations(state="failed"):
                assert worker.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.02)
            bank.open("pay", "lose")
            assert first.get(120, interval=0.02) == {"receipt": 1}
            assert task.delay("r-1", "17", 5000).get(120, interval=0.02) == {"receipt": 1}
            with pytest.raises(Unknown):
                task.delay("r-2", "17", 5000).get(120, interval=0.02)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
    assert len(bank.payments) == 2
    assert journal.history("refund:r-1").attempts > 1
    assert [it.attempts for it in journal.operations(state="unknown")] == [1]


def test_tenacity_retries_a_refusal_and_not_a_lost_reply(recipe, journal, bank):
    refund = recipe("retries").refund_with_retries
    refund = refund.retry_with(before_sleep=lambda _: bank.open("pay", "lose"))
    assert refund("r-1", "17", 5000) == {"receipt": 1}
    with pytest.raises(Unknown):
        refund("r-2", "17", 5000)
    assert len(bank.payments) == 2
    assert [it.attempts for it in journal.operations()] == [2, 1]


def test_fastapi_pays_once_for_each_key_of_each_shop(recipe, bank):
    from fastapi.testclient import TestClient

    client = TestClient(recipe("api").app)

    def post(key, shop="north", cents=5000):
        headers = {"Idempotency-Key": key, "Shop": shop}
        reply = client.post("/refunds", json={"order_id": "17", "cents": cents}, headers=headers)
        return (
            reply.status_code,
            reply.json().get("receipt"),
            "Idempotent-Replayed" in reply.headers,
        )

    assert post("a") == (503, None, False)
    bank.open()
    assert [post("a"), post('"a"')] == [(201, 1, False), (201, 1, True)]
    assert [post("b"), post("a", shop="south")] == [(201, 2, False), (201, 3, False)]
    bank.open("lose")
    statuses = [post("a", cents=1), post("c"), post("c"), post(""), post("x" * 600)]
    assert [status for status, *_ in statuses] == [422, 502, 502, 400, 400]
    assert len(bank.payments) == 4


def test_fixtures_are_installed_and_leave_the_real_journal_alone(recipe, journal):
    argv = [sys.executable, "-m", "pytest", "-q", "test_refunds.py"]
    assert "3 passed" in subprocess.run(argv, capture_output=True, text=True).stdout
    assert journal.operations() == []
