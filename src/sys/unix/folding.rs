//! Which names a Mac's file system may take for the same name.

use unicode_normalization::UnicodeNormalization as _;

/// Text that is the same for names that differ only in case or in Unicode normalization.
///
/// It may also be the same for names that the file system tells apart. Their operations then only
/// take turns. Claims are made from it, so it is part of the stored format.
pub(super) fn fold(name: &str) -> String {
    // HFS+ skips these when it compares names.
    let is_ignored = |it: &char| matches!(it, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let letters = name.chars().filter(|it| !is_ignored(it)).nfd();
    // It takes all three steps to get from `ẞ` by way of `ß` and `SS` to `ss`.
    let lower = letters.flat_map(char::to_lowercase);
    lower.flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfd().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_name_fold_alike_and_other_names_do_not() {
        let names: [&[&str]; 7] = [
            &["/a/caf\u{e9}", "/A/CAF\u{c9}", "/a/cafe\u{301}", "/a/CAFE\u{301}"],
            &["/a/cafe"],
            &["strasse", "STRASSE", "stra\u{df}e", "STRA\u{1e9e}E", "\u{17f}trasse"],
            &["οδοσ", "ΟΔΟΣ", "οδος"],
            &[".git", ".G\u{200c}it", "\u{feff}.git"],
            &["\u{d55c}", "\u{1112}\u{1161}\u{11ab}"],
            &["q\u{323}\u{307}", "Q\u{307}\u{323}"],
        ];
        for spellings in names {
            for name in spellings {
                assert_eq!(fold(name), fold(spellings[0]), "{name:?}");
            }
        }
        let folded = std::collections::BTreeSet::from(names.map(|spellings| fold(spellings[0])));
        assert_eq!(folded.len(), names.len());
    }

    #[test]
    fn each_letter_folds_like_its_other_cases_and_its_decomposition() {
        for letter in ('\0'..'\u{3000}').chain('\u{fb00}'..'\u{fb20}').map(String::from) {
            for other in [letter.to_lowercase(), letter.to_uppercase(), letter.nfd().collect()] {
                assert_eq!(fold(&letter), fold(&other), "{letter:?}");
            }
        }
    }
}
