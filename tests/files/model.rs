//! Random batches, against a model that takes the steps one by one in memory.

use std::collections::BTreeMap;

use action_journal::FileEffect;
use proptest::prelude::*;

use crate::tree::{Node, Tree, survey, tree};
use crate::world::{World, done};

/// Few, and below each other, so that steps build on each other and folders replace files.
const PATHS: [&str; 10] = ["a", "b", "c", "d/e", "a/e/x", "a/x", "b/x", "d", "d/x", "d/e/x"];

#[derive(Clone, Debug)]
enum Step {
    Create(&'static str, String),
    Append(&'static str, String),
    Write(&'static str, String),
    Edit(&'static str, char, String),
    Move(&'static str, &'static str),
    Delete(&'static str),
    CreateDir(&'static str),
    DeleteAll(&'static str),
    SetMode(&'static str),
}

impl Step {
    fn effect(self) -> FileEffect {
        match self {
            Self::Create(path, text) => FileEffect::create_file(path, text),
            Self::Append(path, text) => FileEffect::append_file(path, text),
            Self::Write(path, text) => FileEffect::write_file(path, text),
            Self::Edit(path, old, new) => FileEffect::edit_file(path, old.to_string(), new),
            Self::Move(from, to) => FileEffect::move_file(from, to),
            Self::Delete(path) => FileEffect::delete_file(path),
            Self::CreateDir(path) => FileEffect::create_dir(path),
            Self::DeleteAll(path) => FileEffect::delete_recursively(path),
            Self::SetMode(path) => FileEffect::set_mode(path, "o+w"),
        }
    }

    /// `None` if the step must fail.
    fn after(&self, mut tree: Tree) -> Option<Tree> {
        let is_within = |path: &str, top: &str| std::path::Path::new(path).starts_with(top);
        match *self {
            Self::DeleteAll(top) | Self::Delete(top) if tree.get(top) == Some(&Node::Dir) => {
                let removed = tree.extract_if(.., |path, _| is_within(path, top)).count();
                return (removed == 1 || matches!(self, Self::DeleteAll(_))).then_some(tree);
            }
            Self::Move(from, to) if tree.get(from) == Some(&Node::Dir) => {
                (!is_within(to, from) && !tree.contains_key(to)).then_some(())?;
                let moved = Vec::from_iter(tree.extract_if(.., |path, _| is_within(path, from)));
                tree = Self::CreateDir(to).after(tree)?;
                tree.extend(moved.into_iter().map(|(path, it)| (path.replacen(from, to, 1), it)));
                return Some(tree);
            }
            Self::SetMode(path) => return tree.contains_key(path).then_some(tree),
            _ => {}
        }
        let mut take = |path: &str| match tree.remove(path) {
            Some(Node::File(text)) => Some(Some(text)),
            Some(_) => None,
            None => Some(None),
        };
        let (path, node) = match self {
            Self::Create(path, text) => (path, Node::File(text.clone())),
            Self::Append(path, text) => (path, Node::File(take(path)?.unwrap_or_default() + text)),
            Self::Write(path, text) => (path, take(path).map(|_| Node::File(text.clone()))?),
            Self::Edit(path, old, new) => {
                let text = take(path)?.filter(|text| text.matches(*old).count() == 1)?;
                (path, Node::File(text.replace(*old, new)))
            }
            Self::Move(from, to) if from == to => return None,
            Self::Move(from, to) => (to, Node::File(take(from)??)),
            Self::Delete(path) | Self::DeleteAll(path) | Self::SetMode(path) => {
                return take(path)?.map(|_| tree);
            }
            Self::CreateDir(path) if tree.get(*path) == Some(&Node::Dir) => return Some(tree),
            Self::CreateDir(path) => (path, Node::Dir),
        };
        for (end, _) in path.match_indices('/') {
            (*tree.entry(path[..end].to_owned()).or_insert(Node::Dir) == Node::Dir).then_some(())?;
        }
        tree.insert((*path).to_owned(), node).is_none().then_some(tree)
    }
}

fn step() -> impl Strategy<Value = Step> {
    let (path, text) = (|| prop::sample::select(&PATHS[..]), || "[1-4]{0,2}");
    prop_oneof![
        1 => (path(), text()).prop_map(|(path, text)| Step::Create(path, text)),
        1 => (path(), text()).prop_map(|(path, text)| Step::Append(path, text)),
        1 => (path(), text()).prop_map(|(path, text)| Step::Write(path, text)),
        3 => (path(), prop::char::range('1', '4'), text())
            .prop_map(|(path, old, new)| Step::Edit(path, old, new)),
        8 => (path(), path()).prop_map(|(from, to)| Step::Move(from, to)),
        2 => path().prop_map(Step::Delete),
        1 => path().prop_map(Step::CreateDir),
        1 => path().prop_map(Step::DeleteAll),
        1 => path().prop_map(Step::SetMode),
    ]
}

fn with_modes(world: &World) -> BTreeMap<String, (u32, Node)> {
    let nodes = survey(&world.root).into_iter();
    nodes.map(|(path, node)| (path.clone(), (world.mode(&path), node))).collect()
}

/// Each takes longer on Windows.
fn cases() -> u32 {
    ProptestConfig::default().cases / if cfg!(windows) { 16 } else { 1 }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: cases(), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn batch_equals_its_steps_and_undo_restores_the_start(
        candidates in prop::collection::vec(step(), 1..40),
        keep_a_bad_step in prop::bool::weighted(0.15),
    ) {
        let start = tree(&["a=12", "b=34", "d/", "d/x=13", "d/e/", "d/e/x=24"]);
        let world = World::of(&start);
        for (path, mode) in [("a", 0o700), ("b", 0o640), ("d/x", 0o755), ("d/e", 0o750)] {
            #[cfg(windows)]
            if mode == 0o700 && crate::system::wine_lacks("a way to make an existing file private") {
                continue;
            }
            world.set_mode(path, mode);
        }
        let before = with_modes(&world);

        let (mut model, mut steps, mut must_fail) = (start, Vec::new(), false);
        for step in candidates {
            match step.after(model.clone()) {
                Some(next) => model = next,
                None if !must_fail && keep_a_bad_step => must_fail = true,
                None => continue,
            }
            steps.push(step.effect());
        }
        prop_assume!(!steps.is_empty());

        let outcome = world.run("batch", FileEffect::batch(steps));
        // These two kinds of batch are refused, since recovery could not follow them.
        let says = |words| outcome.message().contains(words);
        must_fail |= says("use two operations") || says("a new mode in one operation");
        let expected = if must_fail { "failed" } else { "done" };
        prop_assert_eq!(outcome.name(), expected, "{}", outcome.message());
        if !must_fail {
            prop_assert_eq!(survey(&world.root), model);
            prop_assert_eq!(world.mismatches(), []);
            let after = with_modes(&world);
            done(world.undo("batch"));
            prop_assert_eq!(&with_modes(&world), &before);
            done(world.undo("undo:batch"));
            prop_assert_eq!(with_modes(&world), after);
            done(world.undo("batch"));
        }
        prop_assert_eq!(with_modes(&world), before);
        prop_assert_eq!(world.mismatches(), []);
    }
}
