//! `journal doctor` on file systems that misbehave.

use std::process::{Command, Output};

use serde_json::Value;

use crate::scene::JOURNAL;

const DOCTOR: [&str; 4] = ["doctor", "--json", "--journal", "j"];

fn assert_finds(output: &Output, fault: &str, [check, result, says]: [&str; 3]) {
    let findings = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let found = findings.map(Result::unwrap).find(|it| it["check"] == check);
    let found = found.unwrap_or_else(|| panic!("{fault}: {output:?}"));
    assert_eq!(found["result"], result, "{fault}: {found}");
    assert!(found["message"].as_str().unwrap().contains(says), "{fault}: {found}");
    assert_eq!(found["hint"].is_string(), result != "ok");
    assert_eq!(output.status.code(), Some((result == "fail").into()), "{fault}: {output:?}");
}

/// strace writes over the kernel's answers, since mounting a file system takes privileges.
#[test]
#[cfg(unix)]
fn each_check_of_the_file_system_notices_its_fault() {
    let statfs = |call: &str, words: &[u64]| {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        format!("{call}:poke_exit=@arg2={}", hex::encode(bytes))
    };
    // The type, the size of a block, and the blocks: all, free, and free to any user.
    let ext4_with_free = |blocks| statfs("statfs", &[0xef53, 4096, 1 << 20, blocks, blocks]);
    for (fault, check, result, says) in [
        (statfs("fstatfs", &[0x6969]), "file system", "fail", "NFS"),
        (statfs("statfs", &[0x0102_1994]), "file system", "warn", "reboot"),
        (statfs("statfs", &[0x794c_7630]), "file system", "warn", "container"),
        (ext4_with_free(1 << 20), "file system", "ok", "local disk"),
        (ext4_with_free(256), "space", "fail", "1 MiB"),
        (ext4_with_free(25_600), "space", "warn", "100 MiB"),
        ("fdatasync:error=EIO".to_owned(), "sync", "fail", "Input/output"),
        ("fsync:error=EINVAL".to_owned(), "sync", "fail", "Invalid"),
        ("flock:retval=0".to_owned(), "locks", "fail", "do not hold"),
        ("fcntl:retval=0".to_owned(), "locks", "fail", "do not hold"),
        ("flock:error=ENOLCK".to_owned(), "locks", "fail", "No locks"),
        ("?access,faccessat,?faccessat2:error=EACCES".to_owned(), "permissions", "fail", "may not"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let mut strace = Command::new("strace");
        strace.current_dir(&dir).args(["-o", "trace", "-e", &format!("inject={fault}")]);
        let output = strace.arg(JOURNAL).args(DOCTOR).output().unwrap();
        assert_finds(&output, &fault, [check, result, says]);
    }
}

#[test]
#[cfg(windows)]
fn checks_of_syncs_and_locks_notice_their_faults() {
    use windows_sys::Win32::Foundation::{
        STATUS_IO_DEVICE_ERROR, STATUS_NOT_SUPPORTED, STATUS_SUCCESS,
    };

    use crate::debugger::{Action, Call, debug};

    for (name, status, check, says) in [
        ("flush", STATUS_IO_DEVICE_ERROR, "sync", "os error 1117"),
        ("lock", STATUS_SUCCESS, "locks", "do not hold"),
        ("lock", STATUS_NOT_SUPPORTED, "locks", "os error 50"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        // A lock that was never taken must seem to be freed too.
        let decide = |call: &Call<'_>| match call.name.ends_with(name) {
            true => Action::Return(status),
            false => Action::Allow,
        };
        let output = debug(Command::new(JOURNAL).args(DOCTOR).current_dir(&dir), decide, || {});
        assert_finds(&output, name, [check, "fail", says]);
    }
}
