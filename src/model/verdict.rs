//! Recovery's decision.

/// Whether an attempt can still act. Ordered so that the greatest of several speaks for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Liveness {
    Gone,
    CannotTell,
    Alive,
}

/// What the evidence says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    Applied,
    NotApplied,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conclusion {
    InProgress,
    Done,
    Failed,
    /// Unknown: not applied so far, but a request can outlive its sender.
    TooEarly,
    /// Unknown: not applied so far, but the executor may be alive.
    MayStillAct,
    Unknown,
}

/// `settled` says whether the executor had been gone for the settle time when the evidence was taken.
pub(crate) fn conclude(liveness: Liveness, finding: Finding, settled: bool) -> Conclusion {
    match (liveness, finding, settled) {
        // What a live attempt has done so far is not its outcome.
        (Liveness::Alive, _, _) => Conclusion::InProgress,
        (Liveness::Gone | Liveness::CannotTell, Finding::Applied, _) => Conclusion::Done,
        (Liveness::Gone, Finding::NotApplied, true) => Conclusion::Failed,
        (Liveness::Gone, Finding::NotApplied, false) => Conclusion::TooEarly,
        (Liveness::CannotTell, Finding::NotApplied, _) => Conclusion::MayStillAct,
        (Liveness::Gone | Liveness::CannotTell, Finding::Unknown, _) => Conclusion::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn over_every_input_only_proof_settles() {
        for liveness in [Liveness::Gone, Liveness::CannotTell, Liveness::Alive] {
            for finding in [Finding::Applied, Finding::NotApplied, Finding::Unknown] {
                for settled in [false, true] {
                    let conclusion = conclude(liveness, finding, settled);
                    let cannot_apply = liveness == Liveness::Gone && settled;
                    assert_eq!(
                        conclusion == Conclusion::Failed,
                        cannot_apply && finding == Finding::NotApplied
                    );
                    assert_eq!(
                        conclusion == Conclusion::Done,
                        liveness != Liveness::Alive && finding == Finding::Applied
                    );
                }
            }
        }
    }
}
