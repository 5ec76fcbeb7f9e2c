//! Finds and reads the policy files.

use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::policy::{Layer, MAX_POLICY_BYTES, POLICY_FILE, Platform, Policy, Source};
use crate::sys::{Access, Disk, FileReader, Kind, SystemDisk};

const FOLDER: &str = "action-journal";

/// Makes a layer of a file's real path and its text, or the failure to read it.
type Parse<'a> = &'a mut dyn FnMut(Source, &Path, Result<String>) -> Result<Layer>;

impl Policy {
    /// Reads the policy files that apply to the folder `root`. `None` if there are none.
    ///
    /// | Source | File |
    /// |---|---|
    /// | session | `session_file` |
    /// | user | `$XDG_CONFIG_HOME/action-journal/journal.toml`, by default under `~/.config` |
    /// | project | the nearest `journal.toml` at or above `root` |
    /// | system | `/etc/action-journal/journal.toml` |
    ///
    /// On Windows, the system's is under `%ProgramFiles%`.
    ///
    /// ```
    /// use action_journal::Policy;
    /// # let root = tempfile::tempdir()?;
    ///
    /// std::fs::write(root.path().join("journal.toml"), "mode = 'accept_edits'")?;
    /// assert!(Policy::load(root.path(), None)?.is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `session_file` is missing, or a file
    /// cannot be read, is over 1 MiB, or is not valid as for [`parse`](Self::parse).
    pub fn load(root: impl AsRef<Path>, session_file: Option<&Path>) -> Result<Option<Self>> {
        Ok(Some(Self::of_files(root.as_ref(), session_file)?).filter(Self::is_written))
    }

    /// Like [`load`](Self::load), but gives an empty policy if no file has one.
    pub(crate) fn of_files(root: &Path, session_file: Option<&Path>) -> Result<Self> {
        Self::of_files_parsed_by(root, session_file, &mut parse)
    }

    /// Every error in the files, and a policy of what is valid in them, which must judge no call.
    pub(crate) fn of_files_despite_errors(
        root: &Path,
        session_file: Option<&Path>,
    ) -> (Self, Vec<Error>) {
        let mut errors = Vec::new();
        let policy = Self::of_files_parsed_by(root, session_file, &mut |source, file, text| {
            let (layer, found) = match text {
                Ok(text) => Layer::parse_despite_errors(source, &file.to_string_lossy(), &text),
                Err(error) => (None, vec![error]),
            };
            errors.extend(found);
            layer.map_or_else(|| parse(source, file, Ok(String::new())), Ok)
        });
        (
            policy.unwrap_or_else(|error| {
                errors.push(error);
                Self::new()
            }),
            errors,
        )
    }

    /// The real path of each file that has a policy, nearest first.
    pub(crate) fn files_in_use(
        root: &Path,
        session_file: Option<&Path>,
    ) -> Result<Vec<(Source, PathBuf)>> {
        let mut files = Vec::new();
        Self::of_files_parsed_by(root, session_file, &mut |source, file, text| {
            parse(source, file, text)
                .inspect(|layer| files.extend(layer.is_policy.then(|| (source, file.to_owned()))))
        })?;
        Ok(files)
    }

    /// The policy as it would be with `added` at the end of the file `changed`, which need not exist.
    pub(crate) fn of_files_with(
        root: &Path,
        session_file: Option<&Path>,
        changed: &Path,
        added: &str,
    ) -> Result<Self> {
        let policy = Self::of_files_parsed_by(root, session_file, &mut |source, file, text| {
            parse(
                source,
                file,
                text.map(|text| if file == changed { format!("{text}\n{added}") } else { text }),
            )
        })?;
        if is_present(changed)? { Ok(policy) } else { policy.with_session_toml(added) }
    }

    fn of_files_parsed_by(
        root: &Path,
        session_file: Option<&Path>,
        parse: Parse<'_>,
    ) -> Result<Self> {
        let absolute = |path: &PathBuf| path.is_absolute();
        let folder = |name: &str| std::env::var_os(name).map(PathBuf::from).filter(absolute);
        let home = std::env::home_dir().filter(absolute);
        let (user, system) = config_folders(Platform::this(), folder, home);
        load(&SystemDisk, root, session_file, user.as_deref(), &system, parse)
    }
}

/// The folders for the user's settings and for the system's. `folder` gives the absolute path in a
/// variable. On Windows, any user may make `C:\etc` or a folder in `ProgramData`, and could then
/// set the policy of all the others.
fn config_folders(
    platform: Platform,
    folder: impl Fn(&str) -> Option<PathBuf>,
    home: Option<PathBuf>,
) -> (Option<PathBuf>, PathBuf) {
    let user = folder("XDG_CONFIG_HOME").or(home.map(|home| home.join(".config")));
    if !platform.is_windows() {
        return (user, "/etc".into());
    }
    (user, folder("ProgramFiles").unwrap_or_else(|| "C:/Program Files".into()))
}

fn load(
    disk: &(dyn Disk + 'static),
    root: &Path,
    session_file: Option<&Path>,
    user_config: Option<&Path>,
    system_config: &Path,
    parse: Parse<'_>,
) -> Result<Policy> {
    let real = |path: &Path| disk.real_path(path).map_err(|cause| unreadable(path, cause));
    let in_config = |config: &Path| config.join(FOLDER).join(POLICY_FILE);
    let sources: [(Source, Vec<PathBuf>); 4] = [
        (Source::Session, session_file.map(Path::to_owned).into_iter().collect()),
        (Source::User, user_config.map(in_config).into_iter().collect()),
        (Source::Project, real(root)?.ancestors().map(|dir| dir.join(POLICY_FILE)).collect()),
        (Source::System, vec![in_config(system_config)]),
    ];
    let (mut layers, mut files) = (Vec::new(), Vec::new());
    for (source, candidates) in sources {
        for path in candidates {
            let file = real(&path)?;
            if !files.contains(&file) {
                files.push(file.clone());
            }
            if source == Source::Session || is_present(&path)? {
                let bytes = read(disk, &file).map_err(|cause| unreadable(&path, cause));
                let mut layer = parse(source, &file, bytes.and_then(|bytes| decode(&file, bytes)))?;
                if let (Source::Project, Some(folder)) = (source, path.parent()) {
                    layer.anchor_at(&folder.to_string_lossy());
                }
                let hides_those_above = layer.is_policy;
                layers.push(layer);
                if hides_those_above {
                    break;
                }
            }
        }
    }
    // The session's file comes first in `files`.
    let session_file = session_file.map(|_| files[0].to_string_lossy().into_owned());
    Ok(session_file.into_iter().fold(Policy::of_layers(layers, files), Policy::with_session_file))
}

/// A broken link counts as present, so reading it fails. This does not use [`Disk`], which opens
/// folders, because a folder above the root may be searchable but not readable.
fn is_present(path: &Path) -> Result<bool> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match std::fs::symlink_metadata(path) {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(false),
        Err(cause) => Err(unreadable(path, cause)),
    }
}

fn read(disk: &dyn Disk, real: &Path) -> io::Result<Vec<u8>> {
    let (Some(dir), Some(name)) = (real.parent(), real.file_name().and_then(|it| it.to_str()))
    else {
        return Err(io::ErrorKind::InvalidFilename.into());
    };
    let file = disk.open_dir(dir)?.open(name, Access::Read)?;
    if file.stat()?.kind != Kind::File {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    FileReader::new(file, 0..MAX_POLICY_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_POLICY_BYTES {
        return Err(io::Error::other("it is larger than the limit of 1 MiB"));
    }
    Ok(bytes)
}

fn decode(file: &Path, bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let (file, line) = (file.display(), valid.split(|&byte| byte == b'\n').count());
        Error::invalid(format!("{file}:{line}: this is not UTF-8 text"), "save the file as UTF-8")
    })
}

fn parse(source: Source, file: &Path, text: Result<String>) -> Result<Layer> {
    Layer::parse(source, Some(&file.to_string_lossy()), &text?)
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    let message = format!("cannot read the policy at {}", path.display());
    Error::invalid(message, "make it a readable file; nothing is judged without it").because(cause)
}

#[cfg(test)]
mod tests {
    use std::fs;
    #[cfg(unix)]
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::ErrorKind;
    use crate::policy::Mode;

    struct Machine(PathBuf, #[expect(dead_code, reason = "held until dropped")] tempfile::TempDir);

    impl Machine {
        fn new() -> Self {
            let dir = tempfile::tempdir().unwrap();
            Self(crate::sys::existing_path(dir.path()).unwrap(), dir)
        }

        fn write(&self, path: &str, content: impl AsRef<[u8]>) {
            fs::create_dir_all(self.0.join(path).parent().unwrap()).unwrap();
            fs::write(self.0.join(path), content).unwrap();
        }

        fn load(&self, session: Option<&str>) -> Result<Option<Policy>> {
            let [root, user, system] = ["repo/sub", "config", "etc"].map(|it| self.0.join(it));
            let session = session.map(|name| self.0.join(name));
            let policy =
                load(&SystemDisk, &root, session.as_deref(), Some(&user), &system, &mut parse)?;
            Ok(Some(policy).filter(Policy::is_written))
        }
    }

    #[test]
    fn each_nearer_file_overrides_the_farther() {
        let machine = Machine::new();
        assert!(machine.load(None).unwrap().is_none());
        for (file, mode) in [
            ("etc/action-journal/journal.toml", Mode::Bypass),
            ("repo/journal.toml", Mode::Plan),
            ("repo/sub/journal.toml", Mode::DontAsk),
            ("config/action-journal/journal.toml", Mode::AcceptEdits),
        ] {
            machine.write(file, format!("mode = '{mode}'"));
            assert_eq!(machine.load(None).unwrap().unwrap().mode(), mode);
        }
        machine.write("mine.toml", "mode = 'default'");
        assert_eq!(machine.load(Some("mine.toml")).unwrap().unwrap().mode(), Mode::Default);
    }

    #[test]
    fn file_with_only_mcp_settings_is_no_policy_and_hides_none() {
        let machine = Machine::new();
        machine.write("repo/sub/journal.toml", "[mcp]\nretry_window = '1m'");
        assert!(machine.load(None).unwrap().is_none());
        machine.write("repo/journal.toml", "mode = 'plan'\n[mcp]");
        assert_eq!(machine.load(None).unwrap().unwrap().mode(), Mode::Plan);
    }

    #[test]
    fn system_file_is_where_only_an_administrator_can_write() {
        let set = |name: &str| (name != "XDG_CONFIG_HOME").then(|| PathBuf::from(name));
        let home = || Some(PathBuf::from("home"));
        let expect = |user: &str, system: &str| (Some(PathBuf::from(user)), PathBuf::from(system));
        assert_eq!(config_folders(Platform::MacOs, set, home()), expect("home/.config", "/etc"));
        assert_eq!(
            config_folders(Platform::Windows, set, home()),
            expect("home/.config", "ProgramFiles")
        );
        // An MCP client passes on few variables.
        let unset = config_folders(Platform::Windows, |_| None, home());
        assert_eq!(unset, expect("home/.config", "C:/Program Files"));
    }

    #[test]
    #[cfg(unix)]
    fn files_are_real_and_include_those_that_would_be_loaded() {
        let machine = Machine::new();
        machine.write("repo/rules.toml", "");
        symlink("rules.toml", machine.0.join("repo/journal.toml")).unwrap();
        let expected = [
            "config/action-journal/journal.toml",
            "repo/sub/journal.toml",
            "repo/rules.toml",
            "etc/action-journal/journal.toml",
        ];
        let policy = machine.load(None).unwrap().unwrap().with_mode(Mode::Plan);
        assert_eq!(policy.files(), expected.map(|file| machine.0.join(file)));
    }

    #[test]
    #[cfg(unix)]
    fn file_that_cannot_be_read_is_never_no_policy() {
        let spoilers: [fn(&Path); 5] = [
            |file| symlink("nowhere", file).unwrap(),
            |file| symlink("journal.toml", file).unwrap(),
            |file| fs::create_dir(file).unwrap(),
            |file| fs::write(file, "#".repeat(MAX_POLICY_BYTES + 1)).unwrap(),
            |file| fs::write(file, b"\xff\xfem\0").unwrap(),
        ];
        for spoil in spoilers {
            let machine = Machine::new();
            spoil(&machine.0.join("journal.toml"));
            let error = machine.load(None).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains("journal.toml"), "{error}");
        }
        assert!(Machine::new().load(Some("missing.toml")).is_err());
    }
}
