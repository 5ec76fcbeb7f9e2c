//! A change of permissions, written as for `chmod`.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ModeChange {
    Exact(u32),
    /// Clauses such as `u+x`, applied in order.
    Relative(Vec<Clause>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Clause {
    clear: u32,
    set: u32,
}

impl ModeChange {
    /// Reads `644`, `0644`, `+x` or `u+w,go-rwx`.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let digits = text.strip_prefix("0o").unwrap_or(text);
        let is_octal = (3..=4).contains(&digits.len()) && !digits.starts_with('+');
        let exact = u32::from_str_radix(digits, 8).ok().filter(|_| is_octal).map(Self::Exact);
        let relative = || text.split(',').map(Clause::parse).collect::<Option<_>>();
        exact.or_else(|| relative().map(Self::Relative)).ok_or_else(|| {
            format!("\"{text:.20}\" is not a mode such as \"644\", \"+x\" or \"u+w,go-rwx\"")
        })
    }

    /// The mode afterwards, as far as the system has such modes.
    pub(super) fn apply(&self, mode: u32) -> u32 {
        crate::sys::settable_mode(mode, self.asked(mode))
    }

    pub(super) fn asked(&self, mode: u32) -> u32 {
        match self {
            Self::Exact(exact) => *exact,
            Self::Relative(clauses) => {
                clauses.iter().fold(mode, |mode, clause| mode & !clause.clear | clause.set)
            }
        }
    }
}

impl Clause {
    fn parse(text: &str) -> Option<Self> {
        let (who, rest) = text.split_at(text.find(['+', '-', '='])?);
        let union = |letters: &str, table: &[(char, u32)]| {
            let bits = |letter| table.iter().find(|(known, _)| *known == letter).map(|row| row.1);
            letters.chars().try_fold(0, |all, letter| Some(all | bits(letter)?))
        };
        let rights = union(&rest[1..], &[('r', 0o444), ('w', 0o222), ('x', 0o111)])?;
        // If nobody is named, `chmod` gives no right that the usual umask withholds.
        let (from, to) = match union(who, &[('u', 0o700), ('g', 0o70), ('o', 7), ('a', 0o777)])? {
            0 => (0o777, 0o755),
            named => (named, named),
        };
        Some(match &rest[..1] {
            "=" => Self { clear: from, set: rights & to },
            _ if rights == 0 => return None,
            "+" => Self { clear: 0, set: rights & to },
            _ => Self { clear: rights & from, set: 0 },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_mean_what_they_mean_to_chmod() {
        for (text, after) in [
            ("755", 0o755),
            ("0600", 0o600),
            ("0o444", 0o444),
            ("+x", 0o751),
            ("+w", 0o640),
            ("-w", 0o440),
            ("u+x,go-rwx", 0o700),
            ("a=r", 0o444),
            ("g=", 0o600),
        ] {
            assert_eq!(ModeChange::parse(text).unwrap().apply(0o640), after, "{text}");
        }
        for text in ["", "75", "789", "+755", "x", "u+", "u+s", "rwxr-xr-x", "+x,"] {
            assert!(ModeChange::parse(text).is_err(), "{text}");
        }
    }
}
