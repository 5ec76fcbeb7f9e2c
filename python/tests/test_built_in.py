import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from action_journal import (
    AwaitingApproval,
    Denied,
    Invalid,
    Journal,
    NotUndone,
    Policy,
    Unknown,
    calling,
)


def test_file_tool_applies_once_across_python_and_the_command_and_is_undone(journal, command):
    log, args = Path("log.txt"), {"path": "log.txt", "content": "shipped\n"}
    first = journal.call("append_file", args, id="log:17")
    assert journal.call("append_file", args, id="log:17") == first
    repeat = command("call", "--json", "--id", "log:17", "append_file", json.dumps(args))
    assert json.loads(repeat.stdout)["replayed"]
    assert log.read_text() == "shipped\n"
    journal.undo("log:17")
    assert not log.exists()


def test_session_undo_changes_nothing_at_a_changed_file_unless_told_to_keep_going(journal):
    with calling(session="s"):
        for name in "ab":
            journal.call("create_file", {"path": name, "content": "draft"}, id=name)
    Path("a").write_text("a person's work")
    with pytest.raises(NotUndone, match="changed since") as refusal:
        journal.undo_session("s")
    assert [(step.paths, step.outcome) for step in refusal.value.plan] == [
        (["b"], "held_back"),
        (["a"], "failed"),
    ]
    assert Path("b").exists()

    undone = journal.undo_session("s", keep_going=True)
    assert [step.outcome for step in undone] == ["done", "failed"]
    assert (Path("a").read_text(), Path("b").exists()) == ("a person's work", False)


def test_read_gives_fresh_text_and_the_hash_for_a_write_in_the_files_encoding(journal):
    menu, args = Path("menu"), {"path": "menu", "encoding": "cp1252"}
    menu.write_bytes(b"th\xe9\r\n")
    edit = {"old": "é\n", "new": "é\ncafé\n", "replace_all": True}
    journal.call("edit_file", args | edit, id="edit")
    for text in ["thé\r\ncafé\r\n", "crème"]:
        found = journal.call("read_file", args)
        assert found["content"] == text
        journal.call(
            "write_file", args | {"content": "crème", "expect": found["blake3"]}, id=text[:3]
        )
    assert menu.read_bytes() == b"cr\xe8me"
    with pytest.raises(TypeError, match="id"):
        journal.call("delete_file", {"path": "menu"})


def test_question_about_one_read_holds_up_no_other_read():
    Path("asked").write_text("1")
    Path("free").write_text("2")
    policy = Policy("[[rule]]\ndecision = 'ask'\npath = 'asked'")
    with Journal("journal", policy=policy) as journal:
        with pytest.raises(AwaitingApproval):
            journal.call("read_file", {"path": "asked"})
        assert journal.call("read_file", {"path": "free"})["content"] == "2"


def test_question_shows_invisible_characters_as_escapes():
    questions = []
    with Journal(
        "journal", policy=Policy(""), approver=lambda it: not questions.append(it)
    ) as journal:
        journal.call("create_file", {"path": "a", "content": "ad\u200bmin 日本"}, id="a")
    assert questions[0].args["content"] == "ad\\u{200b}min 日本"
    assert "+ad\\u{200b}min 日本" in questions[0].preview
    assert Path("a").read_text() == "ad\u200bmin 日本"


def test_bytes_and_paths_are_taken_as_they_are(journal):
    journal.call("create_file", {"path": Path("a"), "content": b"\xff"}, id="a")
    journal.call("file_batch", {"steps": [edit(b"\xff", b"\xfe")]}, id="b")
    assert Path("a").read_bytes() == b"\xfe"


def edit(old, new):
    return {"tool": "edit_file", "args": {"path": "a", "old": old, "new": new}}


def test_refusals_are_typed(journal):
    with pytest.raises(Denied):
        journal.call("create_file", {"path": "../outside", "content": ""}, id="a")
    with pytest.raises(Invalid, match="no tool"):
        journal.call("make_file", {}, id="b")
    with pytest.raises(Unknown) as raised:
        journal.call("command", {"argv": ["sh", "-c", "echo half; exit 3"]}, id="c")
    assert raised.value.output["stdout"] == "half\n"


def test_approver_sees_the_diff_on_the_callers_thread():
    def approver(question):
        return "+hello" in question.preview and threading.current_thread() is caller

    caller, journal = threading.current_thread(), Journal("j", policy=Policy(), approver=approver)
    journal.call("create_file", {"path": "a", "content": "hello\n"}, id="a")
    assert Path("a").read_text() == "hello\n"


def test_command_tells_usage_and_hands_ctrl_c_to_its_program(command):
    assert command("--version").stdout.startswith("journal ")
    assert command("inspect", "--nonsense").returncode == 2

    script = "trap 'echo caught; exit 0' INT; echo ready; while :; do sleep 0.05; done"
    argv = [Path(sys.executable).with_name("journal"), "run", "--id", "a", "--", "sh", "-c", script]
    with subprocess.Popen(
        argv,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == ("caught\n", -signal.SIGINT)


def test_torn_record_is_logged(journal, caplog):
    journal.close()
    [segment] = Path(journal.path).glob("log/*")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(0))
        file.write(b'{"seq":')
    Journal(journal.path).close()
    assert "cut an unfinished record" in caplog.text
