//! Tools of one name, in several toolboxes on one journal, never judge each other's calls.

use std::fs;
use std::path::Path;
use std::time::Duration;

use action_journal::{Journal, Operation, Policy, Reconciler, State, Tool, Toolbox, Verdict};
use serde_json::{Value, json};

use crate::support::{World, call, outcome};

/// Adds a line to the file `bank`, and then loses the reply.
fn refund_at(world: &World, bank: &str) -> Tool {
    let schema = json!({"type": "object", "properties": {"order": {}}, "required": ["order"]});
    let path = world.root.join(bank);
    Tool::new::<Value, ()>("refund", "Refunds an order.", schema, move |_, _| {
        fs::write(&path, fs::read_to_string(&path).unwrap_or_default() + "refund\n")?;
        Err("timed out".into())
    })
}

fn looks_at(bank: &Path) -> Reconciler {
    let bank = bank.to_owned();
    Reconciler::new(Duration::ZERO, move |_| {
        Ok(if bank.exists() { Verdict::Applied("found") } else { Verdict::NotApplied })
    })
}

fn checked_refund_at(world: &World, bank: &str, template: &str) -> Tool {
    refund_at(world, bank).id(template).reconciler(looks_at(&world.root.join(bank)))
}

fn toolbox(journal: &Journal, tool: Tool) -> Toolbox {
    Toolbox::new(journal.clone(), Policy::parse("mode = 'bypass'").unwrap(), ".")
        .register(tool)
        .unwrap()
}

fn refund(toolbox: &Toolbox) -> &'static str {
    outcome(toolbox, call("refund", json!({"order": 17})))
}

fn recovered(journal: &Journal) -> Vec<State> {
    journal.recover().unwrap().iter().map(|one| one.state()).collect()
}

#[test]
fn repeated_call_asks_its_own_reconciler_and_recovery_does_not_guess_between_twins() {
    let world = World::new();
    let journal = world.journal();
    let [first, _second] =
        ["a", "b"].map(|bank| toolbox(&journal, checked_refund_at(&world, bank, "r:{order}")));
    assert_eq!(refund(&first), "unknown");
    assert_eq!(recovered(&journal), [State::Unknown]);
    assert_eq!((refund(&first), world.read("a")), ("done", "refund\n".into()));
}

#[test]
fn recovery_after_a_restart_asks_the_reconciler_of_the_tool_that_was_called() {
    let world = World::new();
    let start = |banks: &[&str]| {
        let journal = world.journal();
        let tool = |bank| checked_refund_at(&world, bank, &format!("{{order}}:{bank}"));
        (banks.iter().map(|bank| toolbox(&journal, tool(bank))).collect::<Vec<_>>(), journal)
    };
    assert_eq!(refund(&start(&["a"]).0[0]), "unknown");
    assert_eq!(recovered(&start(&["b"]).1), [State::Unknown]);
    assert_eq!(recovered(&start(&["a", "b"]).1), [State::Done]);
}

#[test]
fn tool_without_a_reconciler_borrows_none() {
    for template in ["a:{order}", "b:{order}"] {
        let world = World::new();
        let journal = world.journal();
        let first = toolbox(&journal, refund_at(&world, "a").id("a:{order}"));
        let _second = toolbox(&journal, checked_refund_at(&world, "b", template));
        let _reader = toolbox(&journal, refund_at(&world, "c").read_only());
        assert_eq!([refund(&first), refund(&first)], ["unknown"; 2]);
        assert_eq!(recovered(&journal), [State::Unknown]);
        assert_eq!(world.read("a"), "refund\n");
    }
}

#[test]
fn hosts_own_operation_is_not_judged_by_a_tool_of_its_name() {
    let world = World::new();
    let journal = world.journal();
    let _tools = [checked_refund_at(&world, "b", "b:{order}"), refund_at(&world, "c").read_only()]
        .map(|tool| toolbox(&journal, tool));
    for _ in 0..2 {
        let operation = Operation::new("own:17", "refund", &17).unwrap();
        let outcome = journal.run::<()>(operation, |_| Err("timed out".into())).unwrap();
        assert_eq!((outcome.name(), outcome.report().attempts()), ("unknown", 1));
        assert_eq!(recovered(&journal), [State::Unknown]);
    }
}

#[test]
fn repeat_through_another_toolbox_is_judged_by_the_tool_that_made_the_attempt() {
    let world = World::new();
    let journal = world.journal();
    let [first, second] = [("a", "a:{order}"), ("b", "b:{order}")]
        .map(|(bank, template)| toolbox(&journal, checked_refund_at(&world, bank, template)));
    let named = || call("refund", json!({"order": 17})).id("named-by-the-host");
    assert_eq!([outcome(&first, named()), outcome(&second, named())], ["unknown", "done"]);
    assert_eq!(world.read("b"), "");
}

#[test]
fn one_tool_in_many_toolboxes_and_a_reconciler_registered_by_name_still_recover() {
    let world = World::new();
    let journal = world.journal();
    let tool = checked_refund_at(&world, "a", "a:{order}");
    assert_eq!(refund(&toolbox(&journal, tool.clone())), "unknown");
    assert_eq!(refund(&toolbox(&journal, refund_at(&world, "b").id("b:{order}"))), "unknown");
    drop(toolbox(&journal, tool));
    journal.register_reconciler("refund", looks_at(&world.root.join("b")));
    assert_eq!(recovered(&journal), [State::Done; 2]);
}
