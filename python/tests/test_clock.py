"""A wall clock that jumps, in real processes under libfaketime."""

import os
import subprocess
import sys
import time
import uuid

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the second clock")

PAY = """
    def pay(**options):
        @journal.tool(id="pay:{n}", return_message=True, **options)
        def pay(n):
            act()
            raise TimeoutError
        print(pay(1))
    asks_the_bank = {"reconciler": lambda _: NotApplied()}
"""


@pytest.fixture
def at(program):
    """Runs code to its end, with the wall clock shifted by `offset`."""
    library = subprocess.check_output(["faketime", "now", "printenv", "LD_PRELOAD"], text=True)

    def run(offset, code, under=()):
        faked = {"LD_PRELOAD": library.strip(), "FAKETIME": offset, "DONT_FAKE_MONOTONIC": "1"}
        process = program(f"{PAY}\n    {code}", under, env=os.environ | faked)
        output, _ = process.communicate(timeout=120)
        assert process.returncode == 0
        return output

    return run


def in_namespaces(*args):
    """The start of a command line that runs the rest in namespaces of its own."""
    argv = ["unshare", "--map-root-user", *args]
    if subprocess.run([*argv, "true"]).returncode != 0:
        pytest.skip("this system does not allow user namespaces")
    return argv


@pytest.fixture
def another_boot(tmp_path):
    (tmp_path / "boot_id").write_text(str(uuid.uuid4()))
    script = 'mount --bind boot_id /proc/sys/kernel/random/boot_id && exec "$@"'
    return in_namespaces("--mount", "sh", "-c", script, "sh")


def test_container_with_its_own_boot_time_does_not_shorten_a_settle_time(at, world):
    at("+0", "pay()")
    container = in_namespaces("--time", "--boottime", "100000")
    assert "settle time" in at("+0", "pay(**asks_the_bank, settle=3600)", container)
    assert len(world.effects) == 1


def test_after_a_reboot_only_the_time_since_counts(at, another_boot, world):
    at("+0", "pay()")
    longer_than_uptime = "time.clock_gettime(time.CLOCK_BOOTTIME) + 3600"
    assert "settle time" in at(
        "+10y", f"pay(**asks_the_bank, settle={longer_than_uptime})", another_boot
    )
    at("+10y", "pay(**asks_the_bank, settle=1)", another_boot)
    assert len(world.effects) == 2


def test_another_machine_counts_a_settle_time_by_its_own_clock(at, another_boot, world, url):
    shared = f"journal = Journal({url!r})"
    at("+0", f"{shared}; pay()")
    assert "settle time" in at("+2d", f"{shared}; pay(**asks_the_bank, settle=60)", another_boot)
    assert len(world.effects) == 1
    at("+2d", f"{shared}; pay(**asks_the_bank, settle=0.001)", another_boot)
    assert len(world.effects) == 2


def test_jump_forward_does_not_shorten_a_settle_time(at, world):
    at("+0", "pay()")
    assert "settle time" in at("+2d", "pay(**asks_the_bank, settle=3600)")
    assert len(world.effects) == 1


def test_jump_back_does_not_hold_up_a_settle_time(at, world):
    at("+2d", "pay()")
    at("+0", "pay(**asks_the_bank, settle=0.01, wait=5)")
    assert len(world.effects) == 2


def test_jump_back_neither_lengthens_nor_closes_a_repeat_window(at, world):
    at("+0", "pay()")
    # A wall clock that is stopped just after the attempt has gone back by as much as has passed.
    stopped = at("+0", "print(f\"{journal.history('pay:1').updated_at.astimezone():%F %T.%f}\")")
    time.sleep(1)
    at(stopped.strip(), "pay(idempotent_for=1)")
    assert len(world.effects) == 1
    at("-2d", "pay(idempotent_for=3600)")
    assert len(world.effects) == 2


def test_jump_back_lengthens_neither_an_approval_nor_a_grant(at, world):
    policy = "journal = Journal('journal', policy=Policy('approval_expires = \"2s\"'))"
    allow = "pay(); journal.approve('pay:1'); journal.grant('s', tool='pay', lasts=2)"
    at("+0", f"{policy}; {allow}")
    time.sleep(2)
    later = "print(journal.history('pay:1').status)"
    output = at("-2d", f"{policy}; {later}\n    with calling(session='s'): pay()")
    assert output.startswith("expired") and "waiting for a person" in output
    assert world.effects == []


def test_ended_session_does_not_get_back_a_grant_that_looked_expired(at, journal, command, world):
    journal.grant("s", tool="pay", lasts=3600)
    revoke = "os.system(f'{os.path.dirname(sys.executable)}/journal grant revoke --session s')"
    at("+2d", revoke)
    assert "pay" not in command("grant", "list", "--session", "s").stdout
