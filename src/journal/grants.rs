//! Approval given in advance, within limits.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::handle::Journal;
use crate::engine::{GrantStatus, SessionGrants, check_patterns};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Context, GrantEvent, GrantTerms, check_name};
use crate::store::Commit;
use crate::sys::now;

const MAX_PATTERNS: usize = 64;
const MAX_COUNTED_PATHS: u32 = 2000;

/// Answers a policy's questions in advance, for one user in one session, and within limits.
///
/// A grant never lifts a deny, nor a person's denial. Every limit that is set must hold.
///
/// ```
/// use std::time::Duration;
/// use action_journal::{FileEffect, Grant, Journal, Operation, Policy};
/// # let (dir, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// # let journal = Journal::open(dir.path())?;
///
/// let notes = Grant::new("chat-7").tool("create_file").path(root.path(), "notes/*");
/// journal.add_grant(notes.max_uses(1).lasts(Duration::from_secs(600)))?;
///
/// let create = |path: &str| {
///     let operation = Operation::files(path, root.path(), FileEffect::create_file(path, ""))?;
///     journal.run_files(operation.session("chat-7").policy(&Policy::new()))
/// };
/// assert_eq!(create("notes/a")?.name(), "done");
/// assert_eq!(create("notes/b")?.name(), "awaiting_approval");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Grant {
    session: String,
    terms: GrantTerms,
    roots: BTreeSet<PathBuf>,
    lasts: Option<Duration>,
    granted_by: Option<String>,
}

impl Grant {
    /// A grant for the calls of `session` that name no user. It allows no tool yet.
    pub fn new(session: impl Into<String>) -> Self {
        Self {
            session: session.into(),
            terms: GrantTerms::default(),
            roots: BTreeSet::new(),
            lasts: None,
            granted_by: None,
        }
    }

    /// Makes it a grant for this user's calls instead.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.terms.user = Some(user.into());
        self
    }

    /// Allows the tools that match a glob. For a batch, each step's tool must be allowed.
    pub fn tool(mut self, glob: impl Into<String>) -> Self {
        self.terms.tools.push(glob.into());
        self
    }

    /// Allows only calls in `root` whose every resolved path matches one of the globs given so.
    pub fn path(mut self, root: impl Into<PathBuf>, glob: impl Into<String>) -> Self {
        self.roots.insert(root.into());
        self.terms.paths.push(glob.into());
        self
    }

    /// Allows only calls whose argument at a JSON pointer matches one of the globs given for it.
    /// For an array, every item must.
    pub fn arg(mut self, pointer: impl Into<String>, glob: impl Into<String>) -> Self {
        self.terms.args.entry(pointer.into()).or_default().push(glob.into());
        self
    }

    /// Allows only calls that name destinations, each of which matches one of the globs given so.
    /// Without one, it allows only calls that name none.
    pub fn destination(mut self, glob: impl Into<String>) -> Self {
        self.terms.destinations.push(glob.into());
        self
    }

    /// Allows this many attempts in all, whatever comes of them.
    pub fn max_uses(mut self, uses: u32) -> Self {
        self.terms.max_uses = Some(uses);
        self
    }

    /// Allows this many different paths in all, up to 2,000.
    pub fn max_paths(mut self, paths: u32) -> Self {
        self.terms.max_paths = Some(paths);
        self
    }

    /// Ends it after this long. Otherwise it lasts until it is revoked or its session ends.
    pub fn lasts(self, time: Duration) -> Self {
        Self { lasts: Some(time), ..self }
    }

    /// Records who gave it.
    pub fn granted_by(self, person: impl Into<String>) -> Self {
        Self { granted_by: Some(person.into()), ..self }
    }

    fn check(&self) -> Result<()> {
        let terms = &self.terms;
        terms.user.iter().try_for_each(|user| check_name("user", user))?;
        let (fault, hint) = match check_patterns(terms)? {
            _ if terms.tools.is_empty() => ("names no tool", "say which tools it allows"),
            count if count > MAX_PATTERNS => ("has more than 64 patterns", "split it into several"),
            _ if terms.max_uses == Some(0) => ("allows no use", "give it at least one"),
            _ if self.roots.len() > 1 => {
                ("has paths under several roots", "give each root a grant of its own")
            }
            _ if terms.max_paths.is_some_and(|most| most > MAX_COUNTED_PATHS) => {
                ("counts more than 2000 paths", "lower the number, or leave it out")
            }
            _ if terms.args.keys().any(|pointer| !pointer.starts_with('/')) => (
                "names an argument that is not a JSON pointer",
                "start it with `/`, as in `/note_id`",
            ),
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("the grant {fault}"), hint))
    }
}

impl Journal {
    /// Records a grant, and returns its ID. See [`Grant`] for an example.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if it names no tool or has a bad glob, and the journal's own troubles.
    pub fn add_grant(&self, grant: Grant) -> Result<String> {
        grant.check()?;
        let Grant { session, mut terms, roots, lasts, granted_by } = grant;
        terms.root = roots.first().map(|root| self.folder_name(root)).transpose()?;
        terms.expires_at = lasts.map(|time| now().wall.checked_add(time).unwrap_or(Timestamp::MAX));
        let id = format!("g-{}", &Uuid::now_v7().simple().to_string()[22..]);
        let context = Context { user: granted_by, ..Context::default() };
        context.check()?;
        let added = GrantEvent::Added { grant: id.clone(), terms: Box::new(terms) };
        SessionGrants::lock(&self.engine, &session)?.record(
            vec![added],
            context,
            Commit::Durable,
        )?;
        Ok(id)
    }

    /// The grants that are neither revoked, expired nor used up. Without a session, it reads the
    /// whole log to find them all.
    ///
    /// # Errors
    ///
    /// If the journal cannot be read.
    pub fn grants(&self, session: Option<&str>) -> Result<Vec<GrantStatus>> {
        let mut sessions: BTreeSet<String> = session.map(str::to_owned).into_iter().collect();
        if session.is_none() {
            for entry in self.store().entries() {
                sessions.extend(entry?.op.session().map(str::to_owned));
            }
        }
        let sessions = sessions
            .iter()
            .map(|session| SessionGrants::read(&self.engine, session))
            .collect::<Result<Vec<_>>>()?;
        Ok(sessions.iter().flat_map(SessionGrants::in_force).collect())
    }

    /// Ends one grant of a session. Calls that it has already allowed go on.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoSuchOperation`] if the session has no such grant in force, and the journal's
    /// own troubles.
    pub fn revoke_grant(&self, session: &str, id: &str) -> Result<()> {
        if self.revoke(session, |grant| grant == id)? == 0 {
            let message = format!("the session {session:?} has no grant {id:?} in force");
            return Err(Error::new(
                ErrorKind::NoSuchOperation,
                message,
                "`journal grant list` shows those that are",
            ));
        }
        Ok(())
    }

    /// Ends every grant of a session, and returns how many there were.
    ///
    /// # Errors
    ///
    /// If the journal cannot be written.
    pub fn end_session(&self, session: &str) -> Result<usize> {
        self.revoke(session, |_| true)
    }

    fn revoke(&self, session: &str, which: impl Fn(&str) -> bool) -> Result<usize> {
        let mut grants = SessionGrants::lock(&self.engine, session)?;
        let in_force = grants.in_force().filter(|status| which(status.id())).count();
        // An expired grant is revoked too, since it would come back if the clock were set back.
        let ids: Vec<_> = grants.unrevoked().filter(|id| which(id)).map(str::to_owned).collect();
        for some in ids.chunks(1000) {
            let events = some.iter().map(|id| GrantEvent::Revoked { grant: id.clone() }).collect();
            grants.record(events, Context::default(), Commit::Outcome)?;
        }
        Ok(in_force)
    }
}
