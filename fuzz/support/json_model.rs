//! A reader of JSON from RFC 8259, and a writer of the canonical form from `docs/format.md`.
//! They share no code with the journal's, nor with serde_json.

use std::collections::BTreeMap;

const MAX_DEPTH: usize = 64;

pub(super) enum Model<'a> {
    Word(&'a str),
    /// As it was written.
    Number(&'a str),
    Text(String),
    List(Vec<Self>),
    Map(BTreeMap<String, Self>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Accept,
    /// It has a large or a long number, which may be refused, but must not be changed.
    Either,
    Refuse,
}

impl<'a> Model<'a> {
    /// `None` if the text is not JSON, repeats a key or is too deep.
    pub(super) fn read(text: &'a str) -> Option<Self> {
        let mut reader = Reader(text.strip_prefix('\u{feff}').unwrap_or(text));
        let model = reader.value(0)?;
        reader.skip_spaces();
        reader.0.is_empty().then_some(model)
    }

    pub(super) fn verdict(&self) -> Verdict {
        let worst = match self {
            Self::Word(_) | Self::Text(_) => None,
            Self::Number(literal) => Some(verdict_on_number(literal)),
            Self::List(items) => items.iter().map(Self::verdict).max(),
            Self::Map(fields) => fields.values().map(Self::verdict).max(),
        };
        worst.unwrap_or(Verdict::Accept)
    }

    pub(super) fn canonical(&self) -> String {
        match self {
            Self::Word(word) => (*word).to_owned(),
            Self::Number(literal) => exact_integer(literal).unwrap_or_else(|| {
                let float = float(literal);
                if float == 0.0 { "0".to_owned() } else { float.to_string() }
            }),
            Self::Text(text) => quoted(text),
            Self::List(items) => format!("[{}]", joined(items.iter().map(Self::canonical))),
            Self::Map(fields) => {
                let field = |(key, item): (&String, &Self)| quoted(key) + ":" + &item.canonical();
                format!("{{{}}}", joined(fields.iter().map(field)))
            }
        }
    }

    /// The same value with spaces, its keys in reverse, all text escaped, and `1.0` for `1`.
    pub(super) fn respelled(&self) -> String {
        let escaped = |text: &str| {
            let units: String = text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
            format!("\"{units}\"")
        };
        match self {
            Self::Number(literal) if literal.parse::<i32>().is_ok() => format!("{literal}.0"),
            Self::Word(literal) | Self::Number(literal) => (*literal).to_owned(),
            Self::Text(text) => escaped(text),
            Self::List(items) => format!("[ {}\r\n]", joined(items.iter().map(Self::respelled))),
            Self::Map(fields) => {
                let field =
                    |(key, item): (&String, &Self)| escaped(key) + " : " + &item.respelled();
                format!("{{\t{} }}", joined(fields.iter().rev().map(field)))
            }
        }
    }
}

fn verdict_on_number(literal: &str) -> Verdict {
    let is_64_bit = literal.parse::<i64>().is_ok() || literal.parse::<u64>().is_ok();
    let mantissa = literal.split(['e', 'E']).next().unwrap_or(literal).replace(['-', '.'], "");
    let digits = mantissa.trim_matches('0').len();
    match float(literal).abs() {
        _ if is_64_bit || digits == 0 => Verdict::Accept,
        size if digits <= 15 && size.is_normal() && size < 2_f64.powi(53) => Verdict::Accept,
        size if digits > 17 || size == 0.0 || size.is_infinite() => Verdict::Refuse,
        _ => Verdict::Either,
    }
}

fn float(literal: &str) -> f64 {
    literal.parse().expect("a JSON number is a Rust number")
}

/// All the digits of a finite number that is a whole one other than zero, found without rounding.
fn exact_integer(literal: &str) -> Option<String> {
    let (mantissa, exponent) = literal.split_once(['e', 'E']).unwrap_or((literal, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = whole.replace('-', "") + fraction;
    let digits = Some(all.trim_matches('0')).filter(|digits| !digits.is_empty())?;
    let shift = (all.len() - all.trim_end_matches('0').len()) as i64 - fraction.len() as i64;
    let zeros = usize::try_from(exponent.parse::<i64>().ok()?.checked_add(shift)?).ok()?;
    let sign = if whole.starts_with('-') { "-" } else { "" };
    Some(format!("{sign}{digits}{}", "0".repeat(zeros)))
}

const SHORT_ESCAPES: [(char, char); 7] = [
    ('"', '"'),
    ('\\', '\\'),
    ('b', '\u{8}'),
    ('f', '\u{c}'),
    ('n', '\n'),
    ('r', '\r'),
    ('t', '\t'),
];

fn quoted(text: &str) -> String {
    let spell = |c: char| match SHORT_ESCAPES.iter().find(|(_, meant)| *meant == c) {
        Some((letter, _)) => format!("\\{letter}"),
        None if c < ' ' => format!("\\u{:04x}", u32::from(c)),
        None => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

fn joined(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",")
}

/// The text that is left.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    fn value(&mut self, depth: usize) -> Option<Model<'a>> {
        self.skip_spaces();
        if depth < MAX_DEPTH && self.eat("[") {
            let mut items = Vec::new();
            self.items("]", |reader| reader.value(depth + 1).map(|item| items.push(item)))?;
            Some(Model::List(items))
        } else if depth < MAX_DEPTH && self.eat("{") {
            let mut fields = BTreeMap::new();
            self.items("}", |reader| {
                let Model::Text(key) = reader.value(depth + 1)? else { return None };
                reader.skip_spaces();
                reader.eat(":").then_some(())?;
                fields.insert(key, reader.value(depth + 1)?).is_none().then_some(())
            })?;
            Some(Model::Map(fields))
        } else if self.eat("\"") {
            self.text().map(Model::Text)
        } else {
            let word = ["true", "false", "null"].into_iter().find(|word| self.eat(word));
            word.map(Model::Word).or_else(|| self.number().map(Model::Number))
        }
    }

    fn items(&mut self, end: &str, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.skip_spaces();
        let mut is_first = true;
        while !self.eat(end) {
            (std::mem::take(&mut is_first) || self.eat(",")).then_some(())?;
            item(self)?;
            self.skip_spaces();
        }
        Some(())
    }

    fn text(&mut self) -> Option<String> {
        let mut units = Vec::new();
        loop {
            let meant = match self.next()? {
                '"' => return String::from_utf16(&units).ok(),
                '\\' if self.eat("u") => {
                    let digits = (0..4).map(|_| self.next()?.to_digit(16));
                    units.push(digits.into_iter().try_fold(0, |n, it| Some(n << 4 | it? as u16))?);
                    continue;
                }
                '\\' if self.eat("/") => '/',
                '\\' => {
                    let letter = self.next()?;
                    SHORT_ESCAPES.iter().find(|(it, _)| *it == letter)?.1
                }
                ..' ' => return None,
                plain => plain,
            };
            units.extend_from_slice(meant.encode_utf16(&mut [0; 2]));
        }
    }

    fn number(&mut self) -> Option<&'a str> {
        let start = self.0;
        self.eat("-");
        if !self.eat("0") {
            self.digits()?;
        }
        if self.eat(".") {
            self.digits()?;
        }
        if ["e+", "e-", "e", "E+", "E-", "E"].iter().any(|start| self.eat(start)) {
            self.digits()?;
        }
        Some(&start[..start.len() - self.0.len()])
    }

    fn digits(&mut self) -> Option<()> {
        let before = self.0.len();
        self.0 = self.0.trim_start_matches(|c: char| c.is_ascii_digit());
        (self.0.len() < before).then_some(())
    }

    fn skip_spaces(&mut self) {
        self.0 = self.0.trim_start_matches([' ', '\t', '\n', '\r']);
    }

    fn eat(&mut self, start: &str) -> bool {
        self.0.strip_prefix(start).map(|rest| self.0 = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let next = self.0.chars().next()?;
        self.0 = &self.0[next.len_utf8()..];
        Some(next)
    }
}
