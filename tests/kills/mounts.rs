//! File systems whose locks may not hold between two mounts.

use std::process::Command;

/// strace writes each type over the kernel's answer to `fstatfs`, since mounting takes privileges.
#[test]
fn journal_on_a_shared_file_system_is_refused_unless_allowed() {
    let types: [(u32, &str); 4] = [
        (0x6573_5546, "FUSE or virtiofs"),
        (0x0102_1997, "9P"),
        (0x786f_4256, "VirtualBox"),
        (0x0bd0_0bd0, "Lustre"),
    ];
    for (magic, name) in types {
        let dir = tempfile::tempdir().unwrap();
        let inject = format!("inject=fstatfs:poke_exit=@arg2={}", hex::encode(magic.to_le_bytes()));
        let run = |flags: &[&str]| {
            let mut strace = Command::new("strace");
            strace.current_dir(&dir).env("XDG_CONFIG_HOME", dir.path());
            strace.args(["-o", "trace", "-e", &inject, env!("CARGO_BIN_EXE_journal")]).args(flags);
            strace.args(["--journal", "j", "run", "--id", "a", "--", "touch", "paid"]);
            (strace.output().unwrap(), dir.path().join("paid").exists())
        };
        let (refusal, is_paid) = run(&[]);
        assert_eq!((refusal.status.code(), is_paid), (Some(8), false), "{name}");
        assert!(String::from_utf8_lossy(&refusal.stderr).contains(name), "{refusal:?}");
        assert!(run(&["--allow-network-fs"]).1);
    }
}
