//! What a coding agent's hooks add to a call, beside a shadow git repository of the same files.

use std::fs;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::report::{self, Target, count, time};
use super::rounds::{Quota, Series, seconds};
use super::{Bench, Result, succeed, workload};

const FILES_PER_FOLDER: usize = 10;
const THIRD: Target = Target::AtMost(0.33);

/// Claude Code, as its hooks see it.
struct Agent<'a> {
    bench: &'a Bench,
    journal: PathBuf,
    tree: &'a Path,
}

struct ShadowRepository<'a> {
    repository: PathBuf,
    tree: &'a Path,
}

pub(super) fn read_only(bench: &Bench) -> Result {
    let (tree, journal) = (plant(bench, 100)?, bench.folder()?);
    let agent = Agent::start(bench, &tree)?;
    let input = json!({ "file_path": tree.join(path_of(0)) });
    let read = || agent.call("Read", &input, || Ok(())).map(drop);
    let run = || {
        succeed(&mut bench.command(&journal, &["run", "--id", &workload::new_id(), "--", "true"]))
    };
    run()?;
    let [read, run] = bench.compare([
        Box::new(|| Ok(Quota::of(50).spend(read)?.mean())),
        Box::new(|| Ok(Quota::of(50).spend(run)?.mean())),
    ])?;
    let detail = format!("{}; `journal run -- true` {}", time(read.median()), time(run.median()));
    report::ratio("Both hooks of a read-only call", &read.over(&run), Target::AtMost(1.0), &detail);
    Ok(())
}

pub(super) fn small(bench: &Bench) -> Result {
    shell_calls(bench, 30_000, 3, THIRD)
}

pub(super) fn large(bench: &Bench) -> Result {
    shell_calls(bench, 300_000, 1, Target::None)
}

fn shell_calls(bench: &Bench, files: usize, first_snapshots: u16, target: Target) -> Result {
    let (tree, size) = (plant(bench, files)?, count(files as f64));
    let input = json!({ "command": "./generate" });
    let (mut ours, mut gits, mut last) = (Vec::new(), Vec::new(), None);
    for _ in 0..first_snapshots.min(bench.options.rounds) {
        let (agent, git) = (Agent::start(bench, &tree)?, ShadowRepository::init(bench, &tree)?);
        // Git does not sync its objects, and the next contender must not be the one to wait for them.
        flush()?;
        ours.push(agent.call("Bash", &input, || Ok(()))?);
        gits.push(git.commit()?);
        last = Some((agent, git));
    }
    flush()?;
    let show = |measure: String, ours: Series, git: Series| {
        let detail = format!("{}; git {}", time(ours.median()), time(git.median()));
        report::ratio(&measure, &ours.over(&git), target, &detail);
    };
    show(
        format!("First snapshot of {size} files"),
        Series::from_iter(ours),
        Series::from_iter(gits),
    );

    let (agent, git) = last.expect("there is a round");
    // The first call of a turn takes in what the other contender's turn changed, and is not counted.
    let turn = |call: &dyn Fn() -> Result<f64>| -> Result<f64> {
        call()?;
        Ok((0..3).map(|_| call()).collect::<Result<Series>>()?.mean())
    };
    let [ours, git] = bench.compare([
        Box::new(|| turn(&|| agent.call("Bash", &input, || change(&tree, files)))),
        Box::new(|| turn(&|| change(&tree, files).and_then(|()| git.commit()))),
    ])?;
    agent.check_undo()?;
    show(format!("Both hooks of a shell call, {size} files"), ours, git);
    Ok(())
}

impl<'a> Agent<'a> {
    fn start(bench: &'a Bench, tree: &'a Path) -> Result<Self> {
        let agent = Self { bench, journal: bench.folder()?, tree };
        agent.hook(json!({ "hook_event_name": "UserPromptSubmit", "prompt": "Go on." }))?;
        Ok(agent)
    }

    /// Returns the time of the hooks before and after `work`.
    fn call(&self, tool: &str, input: &Value, work: impl FnOnce() -> Result) -> Result<f64> {
        let id = workload::new_id();
        let event = |name: &str| {
            let response = json!({ "stdout": "", "stderr": "", "interrupted": false });
            json!({
                "hook_event_name": name, "tool_use_id": id,
                "tool_name": tool, "tool_input": input, "tool_response": response,
            })
        };
        let before = seconds(|| self.hook(event("PreToolUse")))?;
        work()?;
        Ok(before + seconds(|| self.hook(event("PostToolUse")))?)
    }

    fn hook(&self, mut event: Value) -> Result {
        (event["session_id"], event["cwd"]) = ("bench".into(), json!(self.tree));
        let mut command = self.bench.command(&self.journal, &["hook", "claude-code"]);
        command.env("CLAUDE_PROJECT_DIR", self.tree).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut hook = command.spawn()?;
        hook.stdin.take().expect("it is piped").write_all(event.to_string().as_bytes())?;
        let output = hook.wait_with_output()?;
        match output.status.success() && output.stdout.is_empty() {
            true => Ok(()),
            false => Err(format!("the hook answered {output:?}").into()),
        }
    }

    /// Fails unless the calls really were tracked.
    fn check_undo(&self) -> Result {
        let before = fs::read(self.tree.join(path_of(0)))?;
        self.hook(json!({ "hook_event_name": "UserPromptSubmit", "prompt": "Once more." }))?;
        let remove = || Ok(fs::remove_file(self.tree.join(path_of(0)))?);
        self.call("Bash", &json!({ "command": "./clean" }), remove)?;
        succeed(&mut self.bench.command(&self.journal, &["undo", "--session", "bench", "--turn"]))?;
        assert_eq!(fs::read(self.tree.join(path_of(0)))?, before);
        Ok(())
    }
}

impl<'a> ShadowRepository<'a> {
    fn init(bench: &Bench, tree: &'a Path) -> Result<Self> {
        let shadow = Self { repository: bench.folder()?, tree };
        shadow.git(&["init", "-q"]).map(|()| shadow)
    }

    fn commit(&self) -> Result<f64> {
        seconds(|| self.git(&["add", "-A"]).and_then(|()| self.git(&["commit", "-qm", "call"])))
    }

    /// With git's defaults, except that it starts no housekeeping in the background.
    fn git(&self, args: &[&str]) -> Result {
        let mut git = Command::new("git");
        git.env("GIT_DIR", &self.repository).env("GIT_WORK_TREE", self.tree).current_dir(self.tree);
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        for setting in ["user.name=bench", "user.email=bench@example.com", "maintenance.auto=false"]
        {
            git.args(["-c", setting]);
        }
        succeed(git.args(args))
    }
}

/// Makes a tree of text files of 0.1 to 6 KiB, no two alike.
fn plant(bench: &Bench, files: usize) -> Result<PathBuf> {
    let tree = bench.folder()?;
    let line = |n: usize| format!("    let value_{n} = compute(input_{}, {});\n", n % 17, n * 7919);
    let text = String::from_iter((0..160).map(line));
    for number in 0..files {
        let path = tree.join(path_of(number));
        if number % FILES_PER_FOLDER == 0 {
            fs::create_dir_all(path.parent().expect("it is in a folder"))?;
        }
        fs::write(path, format!("// File {number}\n{}", &text[..100 + number * 7919 % 6000]))?;
    }
    Ok(tree)
}

fn path_of(number: usize) -> String {
    let folder = number / FILES_PER_FOLDER;
    format!("package-{}/part-{}/module-{folder}/file-{number}.rs", folder / 400, folder / 20)
}

/// What each shell call does: it adds a line to three files in different folders.
fn change(tree: &Path, files: usize) -> Result {
    for number in [1, files / 2, files - 1] {
        let mut file = fs::File::options().append(true).open(tree.join(path_of(number)))?;
        writeln!(file, "// {}", workload::new_id())?;
    }
    Ok(())
}

fn flush() -> Result {
    succeed(&mut Command::new("sync"))
}
