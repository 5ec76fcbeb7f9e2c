//! `kill -9 PID`, or `kill -9 NAME.exe` for the nearest ancestor with that name. The process gets
//! exit code 1, as from `taskkill /F`. `-ABRT` gives it the code of an abort instead.
//! `kill -0 PID` only exits 0 if the process still runs.

use std::collections::HashMap;
use std::iter::successors;

use windows_sys::Win32::Foundation::{STATUS_STACK_BUFFER_OVERRUN, WAIT_TIMEOUT};
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, PROCESSENTRY32W, Process32FirstW, Process32NextW, TH32CS_SNAPPROCESS,
};
use windows_sys::Win32::System::Threading::{
    OpenProcess, PROCESS_SYNCHRONIZE, PROCESS_TERMINATE, TerminateProcess, WaitForSingleObject,
};

pub fn main(args: &[String]) -> i32 {
    let target = args.last().unwrap();
    let pid = target.parse().ok().filter(|&pid| pid > 0).unwrap_or_else(|| ancestor(target));
    // SAFETY: no call takes a pointer, and the later ones fail if the first has.
    let has_worked = unsafe {
        let process = OpenProcess(PROCESS_SYNCHRONIZE | PROCESS_TERMINATE, 0, pid);
        match &*args[0] {
            "-0" => WaitForSingleObject(process, 0) == WAIT_TIMEOUT,
            "-ABRT" => TerminateProcess(process, STATUS_STACK_BUFFER_OVERRUN.cast_unsigned()) != 0,
            _ => TerminateProcess(process, 1) != 0,
        }
    };
    i32::from(!has_worked)
}

/// `0` stands for the parent.
fn ancestor(name: &str) -> u32 {
    let mut all = HashMap::new();
    let mut entry = PROCESSENTRY32W::default();
    entry.dwSize = size_of_val(&entry) as u32;
    // SAFETY: the calls fill in the plain struct, whose size they are told.
    unsafe {
        let snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0);
        let mut is_found = Process32FirstW(snapshot, &raw mut entry);
        while is_found != 0 {
            all.insert(entry.th32ProcessID, entry);
            is_found = Process32NextW(snapshot, &raw mut entry);
        }
    }
    let line = successors(all.get(&std::process::id()), |it| all.get(&it.th32ParentProcessID));
    let is_named = |it: &&PROCESSENTRY32W| {
        name == "0" || String::from_utf16_lossy(&it.szExeFile).split('\0').next() == Some(name)
    };
    line.take(all.len()).skip(1).find(is_named).unwrap().th32ProcessID
}
