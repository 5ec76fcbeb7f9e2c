"""How to start each real agent against the scripted model, and what its tools are called."""

import json
import platform
import socket
import subprocess
import sys
from pathlib import Path

from model import Call

PACKAGES = Path(__file__).parent / "packages"
CPU = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())
KEY = "made-up-key"
BANK = {"command": sys.executable, "args": [str(Path(__file__).with_name("bank_server.py"))]}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class Agent:
    """One agent in a site. Its own permissions allow the tools that the tests use."""

    def __init__(self, site, model):
        interfaces = [name for _, name in socket.if_nameindex()]
        assert interfaces == ["lo"], (
            "real agents run only without a network: use scripts/test-agents"
        )
        self.site, self.model, self.work = site, model, site.work
        self.env = {**site.env, "PWD": str(site.work)}
        self.program = PACKAGES / self.package / "node_modules" / self.binary
        self.output = site.path / "agent-output"
        self.configure()

    def start(self, *steps, resume=False, prompt="Do the work."):
        self.model.steps.clear()
        self.model.steps.extend(steps)
        with self.output.open("w") as output:
            return subprocess.Popen(
                ["nice", self.program, *self.arguments(prompt, resume)],
                cwd=self.work,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def run(self, *steps, **options):
        """Runs one turn, in which the model takes these steps."""
        process = self.start(*steps, **options)
        try:
            process.wait(180)
        finally:
            self.site.kill(process)
        for error in self.model.errors:
            raise error
        assert process.returncode == 0 and not self.model.steps, self.output.read_text()

    def background(self, command):
        return self.shell(command, run_in_background=True, description="Start it")

    def compaction(self):
        """Steps after which the agent summarizes the conversation."""
        return [self.shell("true").reporting(990_000)]

    def refund(self):
        """The steps that call the MCP server, once `add_bank` has set it up."""
        return [Call("mcp__bank__refund", {"order": 17})]


class ClaudeCode(Agent):
    name = package = "claude-code"
    binary = f"@anthropic-ai/claude-code-linux-{CPU}/claude"
    permissions = "Bash,Edit,Write,Read,Agent,mcp__bank"

    def configure(self):
        self.env |= {
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def arguments(self, prompt, resume):
        mode = ["--permission-mode", "default", "--allowedTools", self.permissions]
        return ["-p", prompt, *mode, *(["--continue"] if resume else [])]

    def shell(self, command, **more):
        return Call("Bash", {"command": command, **more})

    def read(self, path):
        return Call("Read", {"file_path": str(self.work / path)})

    def write(self, path, content):
        return Call("Write", {"file_path": str(self.work / path), "content": content})

    def edit(self, path, old, new):
        change = {"old_string": old, "new_string": new}
        return Call("Edit", {"file_path": str(self.work / path), **change})

    def subagent(self, step):
        task = {"description": "Help", "prompt": "Help.", "run_in_background": False}
        return [Call("Agent", task), step, "Helped."]

    def compaction(self):
        return [*super().compaction(), "<summary>A summary.</summary>"]

    def add_bank(self):
        write(self.site.home / ".claude.json", json.dumps({"mcpServers": {"bank": BANK}}))

    def refusing(self, command):
        """Makes the agent's own permissions refuse a command, and returns the call."""
        self.permissions = "Read"
        return self.shell(command)


class Codex(Agent):
    name = package = "codex"
    binary = ".bin/codex"
    permissions = "danger-full-access"

    def configure(self):
        self.env["SCRIPTED_KEY"] = KEY
        write(
            self.site.home / ".codex/config.toml",
            f"""model = "gpt-5.5"
model_provider = "scripted"

[model_providers.scripted]
name = "scripted"
base_url = "{self.model.url}/v1"
env_key = "SCRIPTED_KEY"

[projects."{self.work}"]
trust_level = "trusted"
""",
        )

    def arguments(self, prompt, resume):
        options = ["--skip-git-repo-check", "--sandbox", self.permissions]
        return ["exec", *options, *(["resume", "--last"] if resume else []), prompt]

    def shell(self, command, **more):
        return Call("exec_command", {"cmd": command, "login": False, **more})

    def background(self, command):
        return self.shell(command, yield_time_ms=250)

    def read(self, path):
        return self.shell(f"cat {path}")

    def patch(self, text):
        return Call("apply_patch", f"*** Begin Patch\n{text}\n*** End Patch\n")

    def write(self, path, content):
        return self.patch(f"*** Add File: {path}\n+" + "\n+".join(content.splitlines()))

    def edit(self, path, old, new):
        return self.patch(f"*** Update File: {path}\n@@\n-{old}\n+{new}")

    def subagent(self, step):
        return []  # Its subagents run beside the main agent, so one script cannot serve both.

    def add_bank(self):
        settings = {**BANK, "default_tools_approval_mode": "approve"}
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in settings.items()]
        with (self.site.home / ".codex/config.toml").open("a") as config:
            config.writelines(["[mcp_servers.bank]\n", *lines])

    def refund(self):
        return [Call("refund", {"order": 17}, "mcp__bank")]

    def refusing(self, command):
        self.permissions = "read-only"
        return self.shell(command, sandbox_permissions="require_escalated", justification="Please.")


class Gemini(Agent):
    name = package = "gemini"
    binary = ".bin/gemini"
    permissions = "yolo"

    def configure(self):
        self.env |= {"GOOGLE_GEMINI_BASE_URL": self.model.url, "GEMINI_API_KEY": KEY}
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
        }
        write(self.site.home / ".gemini/settings.json", json.dumps(settings))
        trusted = {str(self.work): "TRUST_FOLDER"}
        write(self.site.home / ".gemini/trustedFolders.json", json.dumps(trusted))

    def arguments(self, prompt, resume):
        options = ["--model", "gemini-2.5-pro", "--approval-mode", self.permissions]
        return [*options, *(["--resume", "latest"] if resume else []), "-p", prompt]

    def shell(self, command, **more):
        return Call("run_shell_command", {"command": command, **more})

    def background(self, command):
        return self.shell(command, is_background=True)

    def read(self, path):
        return Call("read_file", {"file_path": path})

    def write(self, path, content):
        return Call("write_file", {"file_path": path, "content": content})

    def edit(self, path, old, new):
        change = {"old_string": old, "new_string": new, "instruction": "Change it."}
        return Call("replace", {"file_path": path, **change})

    def subagent(self, step):
        task = Call("invoke_agent", {"agent_name": "generalist", "prompt": "Help."})
        return [task, step, Call("complete_task", {"result": {"response": "Helped."}})]

    def add_bank(self):
        path = self.site.home / ".gemini/settings.json"
        write(path, json.dumps({**json.loads(path.read_text()), "mcpServers": {"bank": BANK}}))

    def refund(self):
        return [Call("mcp_bank_refund", {"order": 17})]

    def refusing(self, command):
        self.permissions = "default"
        return self.shell(command)


class OpenCode1(Agent):
    name, package = "opencode", "opencode-1"
    binary = f"opencode-linux-{CPU}/bin/opencode"
    shell_tool, path_key = "bash", "filePath"
    permissions = "allow"

    def configure(self):
        self.env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}
        self.env |= {"npm_config_offline": "true"}
        provider = {
            "npm": "@ai-sdk/anthropic",
            "options": {"baseURL": f"{self.model.url}/v1", "apiKey": KEY},
            "models": {
                name: {"limit": {"context": 200_000, "output": 8000}} for name in ["plain", "gpt-5"]
            },
        }
        self.settings = {"model": "scripted/plain", "provider": {"scripted": provider}}

    def arguments(self, prompt, resume):
        settings = {**self.settings, "permission": {"bash": self.permissions}}
        write(self.site.home / ".config/opencode/opencode.json", json.dumps(settings))
        return ["run", *(["--continue"] if resume else []), prompt]

    def shell(self, command, **more):
        return Call(self.shell_tool, {"command": command, **more})

    def background(self, command):
        return self.shell(f"({command}) >/dev/null 2>&1 &")

    def read(self, path):
        return Call("read", {self.path_key: path})

    def write(self, path, content):
        return Call("write", {self.path_key: path, "content": content})

    def edit(self, path, old, new):
        return Call("edit", {self.path_key: path, "oldString": old, "newString": new})

    def subagent(self, step):
        task = {"description": "Help", "prompt": "Help.", "subagent_type": "general"}
        return [Call("task", task), step, "Helped."]

    def add_bank(self):
        command = [BANK["command"], *BANK["args"]]
        self.settings["mcp"] = {"bank": {"type": "local", "command": command}}

    def refund(self):
        return [Call("bank_refund", {"order": 17})]

    def refusing(self, command):
        self.permissions = "ask"
        return self.shell(command)


class OpenCode2(OpenCode1):
    package = "opencode-2"
    binary = f"@opencode/cli-linux-{CPU}/bin/opencode"
    shell_tool, path_key = "shell", "path"

    def arguments(self, prompt, resume):
        return [*super().arguments(prompt, resume), "--standalone"]

    def background(self, command):
        return self.shell(command, background=True)

    def subagent(self, step):
        task = {"description": "Help", "prompt": "Help.", "agent": "general"}
        return [Call("subagent", task), step, "Helped."]

    def compaction(self):
        return [*super().compaction(), "## Objective\nA summary."]

    def refund(self):
        def when_connected():
            if "tools.bank" not in self.model.conversation():
                self.model.steps.appendleft(when_connected)
                return self.read(".")
            return Call("execute", {"code": "return await tools.bank.refund({order: 17})"})

        return [when_connected]


class Kimi(Agent):
    name = package = "kimi"
    binary = ".bin/kimi"
    permissions = None

    def configure(self):
        self.env |= {
            "KIMI_MODEL_NAME": "scripted",
            "KIMI_MODEL_PROVIDER_TYPE": "anthropic",
            "KIMI_MODEL_BASE_URL": self.model.url,
            "KIMI_MODEL_API_KEY": KEY,
            "KIMI_DISABLE_TELEMETRY": "1",
            "KIMI_CODE_NO_AUTO_UPDATE": "1",
        }

    def arguments(self, prompt, resume):
        return [*(["--continue"] if resume else []), "-p", prompt]

    def shell(self, command, **more):
        return Call("Bash", {"command": command, **more})

    def read(self, path):
        return Call("Read", {"path": path})

    def write(self, path, content):
        return Call("Write", {"path": path, "content": content})

    def edit(self, path, old, new):
        return Call("Edit", {"path": path, "old_string": old, "new_string": new})

    def subagent(self, step):
        return [Call("Agent", {"description": "Help", "prompt": "Help."}), step, "Helped. " * 50]

    def compaction(self):
        return [*super().compaction(), "A summary."]

    def add_bank(self):
        write(self.site.home / ".kimi-code/mcp.json", json.dumps({"mcpServers": {"bank": BANK}}))

    def refusing(self, command):
        return None  # Without a terminal, it allows everything.


AGENTS = {it.package: it for it in [ClaudeCode, Codex, Gemini, OpenCode1, OpenCode2, Kimi]}
