//! The recovery table: how far along its route an object has got, judging by what is at each name.

use std::io;

use super::Root;
use super::object::Sight::{self, Absent, Alike, Other, Same};
use super::witness::Route;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Position {
    Start,
    /// Under our temporary name, between two of the user's.
    Midway,
    End,
    /// Nothing shows whether it was renamed.
    Lost,
}

use Position::{End, Lost, Midway, Start};

pub(super) fn observe(root: &Root, route: &Route) -> io::Result<Position> {
    let at = |name: &str| route.object.sight(root, name);
    Ok(match (route.from.as_deref(), route.via.as_deref(), route.to.as_deref(), &route.replaces) {
        (None, Some(stage), Some(target), None) => of_create(at(stage)?, at(target)?),
        (None, Some(stage), Some(target), Some(old)) => {
            of_replace(at(stage)?, old.sight(root, stage)?, at(target)?)
        }
        (Some(source), Some(trash), None, _) => of_delete(at(source)?, at(trash)?),
        (Some(source), via, Some(target), _) => {
            of_move(at(source)?, via.map(at).transpose()?.unwrap_or(Absent), at(target)?)
        }
        (None, None, ..) | (None, _, None, _) | (_, None, None, _) => Lost,
    })
}

/// The rename consumes the stage.
fn of_create(stage: Sight, target: Sight) -> Position {
    match (stage, target) {
        (_, Same) | (Absent, Alike) => End,
        (Same | Alike | Other, Absent | Alike | Other) => Start,
        // It may have been published, and then taken away or changed.
        (Absent, Absent | Other) => Lost,
    }
}

/// The stage and the old file trade names, so the old file under the stage's name is proof.
fn of_replace(new_at_stage: Sight, old_at_stage: Sight, new_at_target: Sight) -> Position {
    match (new_at_stage, old_at_stage, new_at_target) {
        (_, _, Same) | (_, Same, _) => End,
        (Same, _, _) | (Alike, Absent | Other, _) => Start,
        (Absent | Other, Alike, _) | (Absent, _, Alike) => End,
        (Alike, Alike, _) | (Absent, _, Absent | Other) | (Other, Absent | Other, _) => Lost,
    }
}

/// Nothing but our rename puts anything under the trash name.
fn of_delete(source: Sight, trash: Sight) -> Position {
    match (source, trash) {
        (_, Same | Alike | Other) => End,
        (Same, Absent) => Start,
        // It may have been deleted by us and the trash swept away, or by someone else.
        (Absent | Alike | Other, Absent) => Lost,
    }
}

fn of_move(source: Sight, via: Sight, target: Sight) -> Position {
    match (source, via, target) {
        (_, Same | Alike | Other, _) => Midway,
        (Same, Absent, _) => Start,
        (_, Absent, Same) | (Absent, Absent, Alike) => End,
        (Absent, Absent, Absent | Other) | (Alike | Other, Absent, Absent | Alike | Other) => Lost,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: [Sight; 4] = [Absent, Same, Alike, Other];

    /// `Start` lets the effect run again, so it needs the object in hand, before its rename.
    #[test]
    fn over_every_input_nothing_is_at_its_start_without_being_seen_there() {
        for (a, b, c) in
            ALL.into_iter().flat_map(|a| ALL.into_iter().flat_map(move |b| ALL.map(|c| (a, b, c))))
        {
            assert_eq!(of_create(a, b) == Start, a != Absent && b != Same);
            assert_eq!(of_delete(a, b) == Start, a == Same && b == Absent);
            assert_eq!(of_move(a, b, c) == Start, a == Same && b == Absent);
            if of_replace(a, b, c) == Start {
                assert!(matches!(a, Same | Alike) && b != Same && c != Same, "{a:?} {b:?} {c:?}");
            }
        }
    }

    #[test]
    fn over_every_input_nothing_is_at_its_end_without_a_trace_of_the_rename() {
        let ours = |sight| matches!(sight, Same | Alike);
        for (a, b, c) in
            ALL.into_iter().flat_map(|a| ALL.into_iter().flat_map(move |b| ALL.map(|c| (a, b, c))))
        {
            assert!(of_create(a, b) != End || ours(b));
            assert!(of_replace(a, b, c) != End || ours(b) || ours(c));
            assert!(of_delete(a, b) != End || b != Absent);
            assert!(of_move(a, b, c) != End || ours(c));
        }
    }
}
