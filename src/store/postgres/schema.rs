//! Recognizes or creates a journal's schema. Many clients may try to create it at once.

use uuid::Uuid;

use super::address::Address;
use super::connection::Connection;
use super::fault::{Fault, damaged};
use crate::error::{Error, ErrorKind};
use crate::model::OperationId;
use crate::store::local::Mode;

const VERSION: i32 = 1;
const TABLES: [&str; 4] = ["blobs", "entries", "journal", "operations"];

/// One row if the schema exists.
const CONTENTS: &str = "
    SELECT array(SELECT relname::text FROM pg_class
                 WHERE relnamespace = s.oid AND relkind IN ('r', 'p', 'v') ORDER BY 1),
           has_schema_privilege(s.oid, 'USAGE')
    FROM pg_namespace s WHERE nspname = $1";

/// Selects the privileges that recording an outcome needs and that the user lacks.
const LACKING: &str = "
    SELECT verb || ' ON ' || name
    FROM (VALUES ('INSERT', 'operations'), ('UPDATE', 'operations'), ('INSERT', 'entries'),
                 ('INSERT', 'blobs'), ('UPDATE', 'blobs'), ('SELECT', 'blobs')) AS needed (verb, name)
    WHERE NOT has_table_privilege(name, verb)";

enum Found {
    NoSchema,
    Empty,
    Journal(Uuid),
}

/// The journal's ID, and whether this created it.
pub(super) fn open(
    connection: &mut Connection,
    address: &Address,
    mode: Mode,
) -> Result<(Uuid, bool), Fault> {
    match (examine(connection, address)?, mode) {
        (Found::Journal(id), Mode::ReadOnly) => Ok((id, false)),
        (Found::Journal(id), _) => check_rights(connection).map(|()| (id, false)),
        (Found::NoSchema | Found::Empty, Mode::Create) => create(connection, address),
        (Found::NoSchema | Found::Empty, _) => Err(Fault::Journal(Error::new(
            ErrorKind::NoJournal,
            format!("there is no journal in the schema {} of {}", address.schema, address.shown),
            "name the right one with `--journal URL`; running an operation creates one",
        ))),
    }
}

/// A host name can come to point to another server, where every operation would run again.
pub(super) fn check_same(connection: &mut Connection, journal: Uuid) -> Result<(), Fault> {
    if identify(connection)? == journal {
        return Ok(());
    }
    let why = "it is another journal than the one that was opened".to_owned();
    let hint = "find out where the first one went";
    Err(Fault::Refused { kind: ErrorKind::StaleHandle, why, hint })
}

fn check_rights(connection: &mut Connection) -> Result<(), Fault> {
    let rows = connection.query(LACKING, &[])?;
    let lacking = rows.iter().map(|row| row.try_get(0)).collect::<Result<Vec<&str>, _>>()?;
    if lacking.is_empty() {
        return Ok(());
    }
    let why = format!("the user lacks {}", lacking.join(", "));
    let hint = "grant SELECT, INSERT and UPDATE on all tables in the schema, or use its owner";
    Err(Fault::Refused { kind: ErrorKind::Io, why, hint })
}

/// If it fails, the connection is dropped, and the lock with it.
fn create(connection: &mut Connection, address: &Address) -> Result<(Uuid, bool), Fault> {
    let key = key(Uuid::nil(), b's', address.schema.as_bytes());
    connection.query("SELECT pg_advisory_lock($1)::text", &[&key])?;
    let script = |schema: &str| {
        let (id, tables) = (Uuid::now_v7(), include_str!("schema.sql"));
        (id, format!("{schema}\n{tables}\nINSERT INTO journal VALUES ('{id}', {VERSION});"))
    };
    let (id, script) = match examine(connection, address)? {
        Found::Journal(id) => (id, String::new()),
        Found::Empty => script(""),
        // A name cannot be a parameter. This one has only letters, digits and underscores.
        Found::NoSchema => script(&format!("CREATE SCHEMA \"{}\";", address.schema)),
    };
    connection.run_script(&script)?;
    connection.query("SELECT pg_advisory_unlock($1)", &[&key])?;
    Ok((id, !script.is_empty()))
}

fn examine(connection: &mut Connection, address: &Address) -> Result<Found, Fault> {
    let Some(row) = connection.query(CONTENTS, &[&address.schema])?.pop() else {
        return Ok(Found::NoSchema);
    };
    let (tables, schema): (Vec<&str>, _) = (row.try_get(0)?, &address.schema);
    if !row.try_get(1)? {
        let why = format!("the user may not use the schema {schema}");
        return Err(Fault::Refused { kind: ErrorKind::Io, why, hint: "grant USAGE on it" });
    }
    if tables.contains(&"journal") {
        let id = identify(connection)?;
        if let Some(table) = TABLES.iter().find(|table| !tables.contains(table)) {
            return Err(damaged(format_args!("the table {schema}.{table} is missing")));
        }
        return Ok(Found::Journal(id));
    }
    tables.first().map_or(Ok(Found::Empty), |table| {
        let why = format!("the schema {schema} is not a journal, and holds {table:?}");
        let hint = "name a new or empty one with `schema=` in the URL";
        Err(Fault::Refused { kind: ErrorKind::NotAJournal, why, hint })
    })
}

fn identify(connection: &mut Connection) -> Result<Uuid, Fault> {
    let row = connection.query_one("SELECT id::text, version FROM journal", &[])?;
    let version: i32 = row.try_get(1)?;
    if version != VERSION {
        let what = format!("its schema is version {version}, and this release knows {VERSION}");
        return Err(Error::newer_format(what).into());
    }
    row.try_get::<_, &str>(0)?.parse().map_err(damaged)
}

pub(super) fn key_of_operation(journal: Uuid, id: &OperationId) -> i64 {
    key(journal, b'o', id.as_str().as_bytes())
}

/// An advisory lock's key. If two names hash to the same key, they only wait for each other.
pub(super) fn key(journal: Uuid, kind: u8, name: &[u8]) -> i64 {
    let mut hash = [0; 8];
    let mut hasher = blake3::Hasher::new();
    hasher.update(journal.as_bytes()).update(&[kind]).update(name).finalize_xof().fill(&mut hash);
    i64::from_be_bytes(hash)
}
