use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use action_journal::{
    Answer, Approver, Inspector, Journal, ModelCall, Policy, Prepared, Tool, Toolbox,
};
use serde_json::{Value, json};

pub(crate) const PATIENT: Duration = Duration::from_secs(120);

use crate::store::journal_at;

pub(crate) struct World {
    _dir: tempfile::TempDir,
    pub(crate) root: PathBuf,
    pub(crate) state: PathBuf,
    asked: Arc<AtomicUsize>,
}

impl World {
    pub(crate) fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap().join("ws");
        fs::create_dir(&root).unwrap();
        Self {
            state: journal_at(&dir.path().join("journal")),
            root,
            _dir: dir,
            asked: Arc::default(),
        }
    }

    pub(crate) fn journal(&self) -> Journal {
        Journal::open(&self.state).unwrap()
    }

    /// A new handle, as after a restart, with `transfer` and some built-in tools.
    pub(crate) fn toolbox(&self, policy: &str) -> Toolbox {
        let toolbox = Toolbox::new(self.journal(), Policy::parse(policy).unwrap(), &self.root)
            .register(self.transfer());
        let built_in = ["write_file", "delete_file", "file_batch", "command"];
        built_in.into_iter().fold(toolbox.unwrap(), |toolbox, name| {
            toolbox.register(Tool::built_in(name).always_new()).unwrap()
        })
    }

    /// Adds a line to the file `transfers`.
    pub(crate) fn transfer(&self) -> Tool {
        let schema = json!({
            "type": "object",
            "properties": {"ref": {"type": "string"}, "cents": {"type": "integer"}, "to": {"type": "string"}, "pin": {"type": "string"}},
            "required": ["ref", "cents"],
        });
        let path = self.root.join("transfers");
        let tool = Tool::new("transfer", "Sends money.", schema, move |args: Value, _| {
            let mut file = fs::File::options().create(true).append(true).open(&path)?;
            file.write_all(format!("{}\n", args["cents"]).as_bytes())?;
            Ok("sent")
        });
        let prepare = |args: Value| {
            Ok(args["to"]
                .as_str()
                .into_iter()
                .fold(Prepared::new().preview("a transfer"), Prepared::destination))
        };
        tool.id("transfer:{ref}").secret("pin").prepare(prepare)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap_or_default()
    }

    pub(crate) fn approver(&self, answer: fn() -> Answer) -> Approver {
        let asked = self.asked.clone();
        Approver::new(move |_| {
            asked.fetch_add(1, SeqCst);
            Some(answer())
        })
    }

    pub(crate) fn asked(&self) -> usize {
        self.asked.load(SeqCst)
    }

    pub(crate) fn events(&self, id: &str) -> Vec<Value> {
        let history = Inspector::open(&self.state).unwrap().history(id).unwrap();
        history.events().iter().map(|event| json!(event)).collect()
    }

    pub(crate) fn story(&self, id: &str) -> String {
        self.events(id)
            .iter()
            .map(|event| event["event"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    }
}

pub(crate) fn call(tool: &str, args: Value) -> ModelCall {
    ModelCall::new(tool, args.to_string())
}

/// Under the ID `transfer:a`.
pub(crate) fn transfer(cents: u32) -> ModelCall {
    call("transfer", json!({"ref": "a", "cents": cents}))
}

pub(crate) fn outcome(toolbox: &Toolbox, call: ModelCall) -> &'static str {
    toolbox.call(call).unwrap().outcome().name()
}
