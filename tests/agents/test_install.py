"""`journal hooks`, on settings files as people keep them."""

import json
import os
import shutil
import subprocess
import tomllib

import pytest
from drivers import write
from sites import PROGRAM, tree

# The project's file and the user's, each from its own folder.
FILES = {
    "claude-code": (".claude/settings.json", ".claude/settings.json"),
    "codex": (".codex/hooks.json", ".codex/hooks.json"),
    "gemini": (".gemini/settings.json", ".gemini/settings.json"),
    "opencode": (
        ".opencode/plugins/action-journal.js",
        ".config/opencode/plugins/action-journal.js",
    ),
    "kimi": ("../home/.kimi-code/config.toml", ".kimi-code/config.toml"),
}
THEIRS = {"hooks": [{"type": "command", "command": "exec other hook claude-code"}]}
SETTINGS = {"z": 1.0, "hooks": {"SessionStart": [THEIRS], "Other": []}, "a": "é"}
JSON_FILES = {
    "two spaces": json.dumps(SETTINGS, indent=2, ensure_ascii=False) + "\n",
    "tabs": json.dumps(SETTINGS, indent="\t"),
    "one line": json.dumps(SETTINGS),
    "from Windows": "\ufeff" + json.dumps(SETTINGS, indent=4).replace("\n", "\r\n"),
    "comments": '// Mine.\n{\n  "a": 1e3 // Why.\n  /* More. */\n}\n',
    "empty lists": '{\n  "hooks": {\n    "SessionStart": []\n  }\n}\n',
    "empty object": "{}\n",
    "empty file": "",
}
TOML_FILES = {
    "comments": "# Mine.\nm  = 'k2' # Why.\n\n[[hooks]]\nevent = 'Stop'\ncommand = 'x'\n# End.\n",
    "from Windows": '\ufeffmodel = "k2"\r\n\r\n[loop]\r\nsteps = 1_000\r\n',
    "no last line break": 'model = "k2"',
    "inline list": 'hooks = [{ event = "Stop", command = "x" }]\n',
    "empty list": "hooks = []\n",
    "empty file": "",
}


def hooks(site, *args, **options):
    return site.journal("hooks", *args, **options)


def status(site, *args):
    return [json.loads(line) for line in hooks(site, "status", "--json", *args).stdout.splitlines()]


def save(path, text):
    write(path, "")
    path.write_bytes(text.encode())
    return path


def files(site):
    return {path: it for path, it in tree(site.path).items() if it[1] is not False}


@pytest.mark.parametrize("agent", FILES)
@pytest.mark.parametrize("scope", [[], ["--user"]])
def test_install_can_be_repeated_and_uninstall_leaves_no_file(site, agent, scope):
    hooks(site, "install", agent, *scope)
    assert (site.home / FILES[agent][1] if scope else site.work / FILES[agent][0]).is_file()
    assert [it["installed"] for it in status(site, agent)] == [not scope, bool(scope)]
    installed = files(site)
    assert "already" in hooks(site, "install", agent, *scope).stdout
    assert files(site) == installed
    hooks(site, "uninstall", agent, *scope)
    assert (files(site), tree(site.work)) == ({}, {})
    assert "not installed" in hooks(site, "uninstall", agent, *scope).stdout


@pytest.mark.parametrize("form", JSON_FILES)
def test_json_settings_keep_their_form_and_come_back_whole(site, form):
    path = save(site.work / ".gemini/settings.json", JSON_FILES[form])
    before = files(site)
    hooks(site, "install", "gemini")
    text = path.read_bytes().decode()
    assert "journal hook gemini" in text
    rest = iter(text)
    assert all(letter in rest for letter in JSON_FILES[form].replace(" ", "")), "only additions"
    assert text.count("\r\n") == (text.count("\n") if form == "from Windows" else 0)
    assert ("\n " in text) == (form != "tabs") or form == "one line"
    hooks(site, "uninstall", "gemini")
    assert files(site) == before


@pytest.mark.parametrize("form", TOML_FILES)
@pytest.mark.parametrize("agent", ["kimi", "codex"])
def test_toml_settings_keep_their_form_and_come_back_whole(site, agent, form):
    if agent == "codex" and "hooks" in TOML_FILES[form]:
        text = "[hooks.state.'other:stop:0:0'] # Theirs.\ntrusted_hash = 'x'\n"
    else:
        text = TOML_FILES[form]
    path = save(site.home / {"kimi": ".kimi-code", "codex": ".codex"}[agent] / "config.toml", text)
    before = files(site)
    hooks(site, "install", agent, "--user")
    assert len(str(tomllib.loads(path.read_text("utf-8-sig"))["hooks"])) > 500
    assert status(site, agent, "--user")[0]["problems"] == []
    hooks(site, "uninstall", agent, "--user")
    assert files(site) == before


def test_settings_changed_since_the_install_survive_the_uninstall(site):
    path = save(site.work / ".claude/settings.json", '{"a":1}')
    hooks(site, "install", "claude-code")
    settings = json.loads(path.read_text())
    settings["hooks"]["Stop"][0]["hooks"] += THEIRS["hooks"]
    path.write_text(json.dumps({**settings, "b": 2}))
    hooks(site, "uninstall", "claude-code")
    assert json.loads(path.read_text()) == {"a": 1, "hooks": {"Stop": [THEIRS]}, "b": 2}


def test_linked_settings_stay_linked_and_keep_their_mode(site):
    real = save(site.path / "dotfiles/claude.json", '{\n  "a": 1\n}\n')
    real.chmod(0o640)
    (site.home / ".claude").mkdir()
    (site.home / ".claude/settings.json").symlink_to("../../dotfiles/claude.json")
    before = files(site)
    hooks(site, "install", "claude-code", "--user")
    assert "hook claude-code --scope user" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o640
    hooks(site, "uninstall", "claude-code", "--user")
    assert files(site) == before


@pytest.mark.parametrize(
    ("agent", "content", "cause"),
    [
        ("claude-code", b'{\n"a": 1\n"b": 2}', "not valid JSON"),
        ("claude-code", b"[]", "not a JSON object"),
        ("claude-code", b'{"hooks": []}', '"hooks" is not an object'),
        ("claude-code", b'{"hooks": {}, "hooks": {}}', "twice"),
        ("codex", b'{"hooks": {"Stop": 1}}', "not a list"),
        ("gemini", "{}".encode("utf-16"), "UTF-8"),
        ("kimi", b"a = 1\nb = \n", "line 2"),
        ("opencode", b"export default {};\n", "another plugin"),
    ],
)
def test_settings_that_cannot_be_used_are_named_and_left_alone(site, agent, content, cause):
    path = save(site.home / FILES[agent][1], "")
    path.write_bytes(content)
    before = files(site)
    done = hooks(site, "install", agent, "--user", check=False)
    assert done.returncode == 2
    assert cause in done.stderr and str(path) in done.stderr
    assert files(site) == before


@pytest.mark.parametrize(
    ("agent", "variable", "file"),
    [
        ("claude-code", "CLAUDE_CONFIG_DIR", "settings.json"),
        ("codex", "CODEX_HOME", "hooks.json"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/settings.json"),
        ("opencode", "XDG_CONFIG_HOME", "opencode/plugins/action-journal.js"),
        ("opencode", "OPENCODE_CONFIG_DIR", "plugins/action-journal.js"),
        ("kimi", "KIMI_CODE_HOME", "config.toml"),
    ],
)
def test_agents_own_variable_chooses_the_folder(site, agent, variable, file):
    site.env[variable] = str(site.path / "elsewhere")
    hooks(site, "install", agent, "--user")
    assert (site.path / "elsewhere" / file).is_file()
    assert tree(site.home) == {}


def run_installed(site, command, folder):
    call = {"tool_name": "Read", "tool_input": {"file_path": "a", "path": "a"}}
    ids = {"session_id": "one", "tool_use_id": "1", "tool_call_id": "1"}
    event = json.dumps({"hook_event_name": "PreToolUse", "cwd": str(folder), **call, **ids})
    subprocess.run(command, shell=True, input=event.encode(), cwd=folder, env=site.env, check=True)


def test_shared_files_name_no_path_of_this_machine_and_still_work(site):
    site.env["PATH"] = os.environ["PATH"]
    for agent in FILES:
        hooks(site, "install", agent)
    shared = b"".join(content or b"" for _, content in tree(site.work).values())
    assert bytes(PROGRAM.parent) not in shared and bytes(site.path) not in shared
    run_installed(site, status(site, "claude-code")[0]["command"], site.work)
    assert len(site.operations()) == 1


def test_shared_line_is_one_that_the_shells_of_windows_run_too(site):
    site.env["PATH"] = f"{PROGRAM.parent}:{os.environ['PATH']}"
    hooks(site, "install", "gemini")
    command = status(site, "gemini")[0]["command"]
    assert command == "journal hook gemini"


def test_hooks_from_a_virtual_environment_work_outside_it(site):
    outside, scripts = os.environ["PATH"], site.path / "venv/bin"
    scripts.mkdir(parents=True)
    (scripts.parent / "pyvenv.cfg").touch()
    (scripts / "journal").symlink_to(PROGRAM)
    site.env["PATH"] = f"{scripts}:{outside}"
    hooks(site, "install", "claude-code")
    site.env["PATH"] = outside
    run_installed(site, status(site, "claude-code")[0]["command"], site.work)
    assert len(site.operations()) == 1


def test_journal_flag_moves_the_hooks_to_a_private_file_or_warns(site):
    hooks(site, "install", "claude-code")
    hooks(site, "install", "claude-code", "--journal", "../it's $a journal")
    assert list(tree(site.work)) == [".claude", ".claude/settings.local.json"]
    run_installed(site, status(site, "claude-code")[0]["command"], site.home)
    assert (site.path / "it's $a journal/log").is_dir()
    assert "do not commit" in hooks(site, "install", "gemini", "--journal", "j").stderr


def test_password_is_never_written_to_settings(site):
    done = hooks(site, "install", "codex", "--journal", "postgres://me:hunter2@db/j", check=False)
    assert (done.returncode, files(site)) == (2, {})
    assert "hunter2" not in done.stderr


def test_kimi_hooks_of_a_project_run_only_there(site):
    other = site.path / "my project 2"
    other.mkdir()
    hooks(site, "install", "kimi")
    hooks(site, "install", "kimi", "--root", str(other))
    hooks(site, "uninstall", "kimi", "--root", str(other))
    command = status(site, "kimi")[0]["command"]
    run_installed(site, command, other)
    assert not (site.home / ".local/state").exists()
    run_installed(site, command, site.work)
    assert len(site.operations()) == 1


def test_codex_trusts_only_our_hooks_and_others_keep_their_trust(site):
    path, config = site.work / ".codex/hooks.json", site.home / ".codex/config.toml"
    assert "does not trust this project" in hooks(site, "install", "codex").stderr
    settings = json.loads(path.read_text())
    settings["hooks"]["Stop"] += [THEIRS, THEIRS]
    path.write_text(json.dumps(settings))
    config.write_text(f'{config.read_text()}[hooks.state."{path}:stop:1:0"]\ntrusted_hash = "x"\n')
    hooks(site, "install", "codex", "--journal", "j")
    hooks(site, "uninstall", "codex")
    states = tomllib.loads(config.read_text())["hooks"]["state"]
    assert states == {f"{path}:stop:0:0": {"trusted_hash": "x"}}


def test_status_lists_all_five_and_says_what_keeps_hooks_from_running(site):
    assert {it["agent"] for it in status(site)} == set(FILES)
    program = shutil.copy(PROGRAM, site.path / "journal")
    subprocess.run([program, "hooks", "install", "kimi", "--user"], env=site.env, check=True)
    os.remove(program)
    for agent in "claude-code", "codex", "gemini":
        hooks(site, "install", agent, "--user")
    save(site.home / ".codex/config.toml", "")
    path = site.home / ".claude/settings.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "disableAllHooks": True}))
    path = site.home / ".gemini/settings.json"
    path.write_text(path.read_text().replace("AfterTool", "Notification"))
    problems = {it["agent"]: " ".join(it["problems"]) for it in status(site, "--user")}
    assert "disableAllHooks" in problems["claude-code"]
    assert "does not trust them" in problems["codex"]
    assert "incomplete" in problems["gemini"]
    assert "is not found" in problems["kimi"]
