//! The kinds of text that are searched for secrets, and their quotes and comments.
//!
//! `token = value` holds a secret in a `.env` file, and names a variable in a Python file.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// An error message, a command line, or a file whose name says nothing.
    #[default]
    Unknown,
    /// A program's source, in which text is written in quotes.
    Code,
    Shell,
    /// One setting a line, as in `.env`, INI and TOML files.
    Settings,
    Yaml,
}

#[rustfmt::skip]
const CODE_EXTENSIONS: &[&str] = &[
    "rs", "py", "pyi", "js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts", "vue", "svelte", "go",
    "java", "kt", "kts", "scala", "groovy", "cs", "fs", "c", "h", "cc", "cpp", "cxx", "hpp", "m",
    "mm", "swift", "rb", "php", "pl", "pm", "lua", "dart", "ex", "exs", "erl", "hs", "ml", "zig",
    "jl", "r", "sol", "sql", "tf", "nix", "proto", "graphql",
];

impl Syntax {
    pub(crate) fn of_file(path: &str) -> Self {
        let name = path.rsplit(['/', '\\']).next().unwrap_or(path).to_ascii_lowercase();
        match name.rsplit('.').next().unwrap_or_default() {
            extension if name.contains('.') && CODE_EXTENSIONS.contains(&extension) => Self::Code,
            "sh" | "bash" | "zsh" | "envrc" | "bashrc" | "zshrc" | "profile" => Self::Shell,
            "yaml" | "yml" => Self::Yaml,
            "env" | "ini" | "cfg" | "cnf" | "conf" | "properties" | "toml" | "json" | "npmrc"
            | "pypirc" | "credentials" => Self::Settings,
            _ if name.starts_with(".env.") => Self::Settings,
            _ => Self::Unknown,
        }
    }

    pub(super) fn is_data(self) -> bool {
        matches!(self, Self::Settings | Self::Yaml)
    }
}

/// How many bytes at the start of a value are literal text. `$TOKEN` and `{token}` only refer to a
/// secret, and `$(…)` runs a command that a reader must see.
pub(super) fn literal_len(value: &[u8], syntax: Syntax) -> usize {
    let is_program = matches!(syntax, Syntax::Code | Syntax::Shell);
    let is_in_name = |byte: &u8| {
        matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_')
            || (is_program && byte.is_ascii_lowercase())
    };
    let is_reference = match value {
        [b'$' | b'{', b'{', ..] => true,
        [b'$', name @ ..] => name.iter().all(is_in_name),
        [b'{', ..] | [b'%', b's'] => syntax == Syntax::Code,
        _ => false,
    };
    if is_reference {
        return 0;
    }
    let find = |mark: &str| memchr::memmem::find(value, mark.as_bytes());
    // In a file of settings, a single backquote is more likely a part of a password.
    let backquote = find("`").filter(|&at| !syntax.is_data() || value[at + 1..].contains(&b'`'));
    let interpolations = ["${", "#{"].map(|mark| find(mark).filter(|_| syntax == Syntax::Code));
    let code = [backquote, find("$(")].into_iter().chain(interpolations);
    code.flatten().min().unwrap_or(value.len())
}

/// Reads text from its start, and keeps track of whether it is inside quotes or a comment.
pub(super) struct Scanner<'a> {
    text: &'a [u8],
    is_code: bool,
    at: usize,
    pub(super) line_start: usize,
    /// The mark that will close the open string, such as `"` or `'''`. Empty outside strings.
    pub(super) quote: &'a [u8],
    pub(super) in_comment: bool,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a [u8], syntax: Syntax) -> Self {
        let is_code = syntax == Syntax::Code;
        Self { text, is_code, at: 0, line_start: 0, quote: &[], in_comment: false }
    }

    pub(super) fn is_in_string_or_comment(&self) -> bool {
        self.in_comment || !self.quote.is_empty()
    }

    /// Reads up to `end`. It never goes back.
    pub(super) fn advance_to(&mut self, end: usize) {
        while self.at < end {
            self.at += self.step();
        }
    }

    /// Returns how many bytes it has read.
    fn step(&mut self) -> usize {
        let rest = &self.text[self.at..];
        match rest {
            [b'\n', ..] => {
                (self.line_start, self.in_comment) = (self.at + 1, false);
                if matches!(self.quote, b"\"" | b"'") {
                    self.quote = &[];
                }
            }
            [b'*', b'/', ..] if self.in_comment => self.in_comment = false,
            _ if self.in_comment => {}
            [b'\\', next, ..] if *next != b'\n' => return 2,
            _ if !self.quote.is_empty() && rest.starts_with(self.quote) => {
                return std::mem::take(&mut self.quote).len();
            }
            _ if !self.quote.is_empty() => {}
            [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..] if self.is_code => {
                self.quote = &rest[..3];
                return 3;
            }
            [b'\'', ..] if self.is_apostrophe() => {}
            [b'"' | b'\'', ..] => self.quote = &rest[..1],
            [b'`', ..] if self.is_code => self.quote = &rest[..1],
            [b'/', b'/' | b'*', ..] | [b'#', b' ', ..] | [b'-', b'-', b' ', ..] => {
                self.in_comment = self.is_code;
            }
            _ => {}
        }
        1
    }

    /// Whether the `'` here opens no string, as in "can't" or in Rust's `&'a`.
    fn is_apostrophe(&self) -> bool {
        match self.text[..self.at] {
            [.., before, b'b' | b'f' | b'r' | b'u'] => before.is_ascii_alphanumeric(),
            [.., b'&' | b'<'] => self.is_code,
            [.., before] => before.is_ascii_alphanumeric(),
            [] => false,
        }
    }
}
