//! What each numbered operation does, and how often it has happened. Nothing here reads the journal.

use std::fs::{self, File};
use std::io::{ErrorKind, Write as _};
use std::path::{Path, PathBuf};

pub(crate) const VARIABLE: &str = "WORKERS_WORLD";

/// Occurs once in each list.
pub(crate) const ANCHOR: &str = "@";

/// This many operations in a row share their files.
const SHARERS: u64 = 256;

pub(crate) struct World(pub(crate) PathBuf);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A payment that only a person can look up.
    Untraceable,
    Traceable,
    /// Its receipt goes into a blob.
    LongReceipt,
    /// The bank declines its first attempt.
    Declined,
    Create,
    Append,
    Edit,
    /// Edits two lists, and makes a file.
    Batch,
}

impl Kind {
    pub(crate) fn of(number: u64) -> Self {
        use Kind::*;
        [Untraceable, Traceable, LongReceipt, Declined, Create, Append, Edit, Batch]
            [number as usize % 8]
    }
}

pub(crate) fn id(number: u64) -> String {
    format!("op-{number}")
}

/// What the operation writes.
pub(crate) fn text(number: u64) -> String {
    format!("<{number}>\n")
}

/// The files that get its text. A payment has none.
pub(crate) fn paths(number: u64) -> Vec<String> {
    let names = match Kind::of(number) {
        Kind::Untraceable | Kind::Traceable | Kind::LongReceipt | Kind::Declined => vec![],
        Kind::Create => vec![id(number)],
        Kind::Append => vec!["lines".to_owned()],
        Kind::Edit => vec!["left".to_owned()],
        Kind::Batch => vec!["left".to_owned(), "right".to_owned(), id(number)],
    };
    names.iter().map(|name| format!("{}/{name}", number / SHARERS)).collect()
}

impl World {
    pub(crate) fn new(dir: &Path) -> Self {
        let world = Self(dir.to_owned());
        fs::create_dir(world.0.join("bank")).unwrap();
        fs::create_dir(world.disk()).unwrap();
        world
    }

    pub(crate) fn of_worker() -> Option<Self> {
        std::env::var_os(VARIABLE).map(|dir| Self(dir.into()))
    }

    /// Holds the journal and the files. The bank is elsewhere, and never loses power.
    pub(crate) fn disk(&self) -> PathBuf {
        self.0.join("disk")
    }

    pub(crate) fn journal(&self) -> PathBuf {
        crate::store::journal_at(&self.disk().join("journal"))
    }

    /// What makes a machine is its kernel locks, so another folder for them is another machine.
    pub(crate) fn journal_from(&self, machine: u64) -> PathBuf {
        if !crate::network::Network::is_used() {
            return self.journal();
        }
        let (url, root) = (self.journal(), self.root());
        format!("{}/{machine}&shared_root={}", url.display(), root.display()).into()
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.disk().join("files")
    }

    /// Durably makes the lists that an operation needs, if it is the first to.
    pub(crate) fn prepare_for(&self, number: u64) {
        if number.is_multiple_of(SHARERS) {
            let dir = self.root().join((number / SHARERS).to_string());
            fs::create_dir_all(&dir).unwrap();
            let lists = ["left", "right"].map(|name| dir.join(name));
            lists.iter().for_each(|list| fs::write(list, ANCHOR).unwrap());
            for path in lists.into_iter().chain([dir, self.root(), self.disk()]) {
                File::open(path).unwrap().sync_all().unwrap();
            }
        }
    }

    /// Returns a receipt that no other payment has.
    pub(crate) fn pay(&self, number: u64) -> String {
        let receipt = uuid::Uuid::now_v7().to_string();
        let account = File::options().create(true).append(true).open(self.account(number));
        account.unwrap().write_all(format!("{receipt}\n").as_bytes()).unwrap();
        receipt
    }

    pub(crate) fn receipts(&self, number: u64) -> Vec<String> {
        read(&self.account(number)).lines().map(str::to_owned).collect()
    }

    /// How often each part of the operation has happened.
    pub(crate) fn effects(&self, number: u64) -> Vec<usize> {
        let count = |path: &String| read(&self.root().join(path)).matches(&text(number)).count();
        match &paths(number)[..] {
            [] => vec![self.receipts(number).len()],
            paths => paths.iter().map(count).collect(),
        }
    }

    /// The temporary files among the users'.
    pub(crate) fn stages(&self) -> Vec<String> {
        let list = |dir: PathBuf| fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
        let paths = list(self.root()).flat_map(list).map(|path| path.display().to_string());
        paths.filter(|path| path.ends_with(".tmp")).collect()
    }

    fn account(&self, number: u64) -> PathBuf {
        self.0.join("bank").join(id(number))
    }
}

fn read(path: &Path) -> String {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        text => text.unwrap(),
    }
}
