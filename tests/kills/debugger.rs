//! Stops a Windows program at each system call that changes a file, as `strace` does on Linux.
//!
//! Every such call goes through a stub in `ntdll.dll`, which is at one address in all processes. The
//! debugger puts a breakpoint on the stub's first instruction, `mov r10, rcx`, and carries out that
//! instruction itself. So the breakpoint never has to be lifted, and no thread can slip past it.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::io::{self, Seek};
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Command, Output, Stdio};
use std::{fs, ptr, thread};

use windows_sys::Win32::Foundation::{
    DBG_CONTINUE, DBG_EXCEPTION_NOT_HANDLED, DUPLICATE_SAME_ACCESS, DuplicateHandle,
    EXCEPTION_BREAKPOINT, HANDLE, NTSTATUS,
};
use windows_sys::Win32::Storage::FileSystem::{
    DELETE, FILE_READ_DATA, FILE_TYPE_DISK, GetFileType, GetFinalPathNameByHandleW,
};
use windows_sys::Win32::System::Diagnostics::Debug::{
    CONTEXT, CONTEXT_CONTROL_AMD64, CONTEXT_INTEGER_AMD64, CREATE_PROCESS_DEBUG_EVENT,
    ContinueDebugEvent, DEBUG_EVENT, DebugActiveProcessStop, EXCEPTION_DEBUG_EVENT,
    EXIT_PROCESS_DEBUG_EVENT, FlushInstructionCache, GetThreadContext, LOAD_DLL_DEBUG_EVENT,
    ReadProcessMemory, SetThreadContext, WaitForDebugEvent, WriteProcessMemory,
};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};
use windows_sys::Win32::System::Threading::{
    DEBUG_ONLY_THIS_PROCESS, GetCurrentProcess, INFINITE, OpenThread, THREAD_GET_CONTEXT,
    THREAD_SET_CONTEXT, TerminateProcess,
};

/// The exit code of a program that the debugger has killed.
pub(crate) const KILLED: i32 = 137;

const STUBS: [&CStr; 8] = [
    c"NtCreateFile",
    c"NtWriteFile",
    c"NtFlushBuffersFile",
    c"NtFlushBuffersFileEx",
    c"NtSetInformationFile",
    c"NtSetSecurityObject",
    c"NtLockFile",
    c"NtUnlockFile",
];

const BREAKPOINT: [u8; 1] = [0xcc];
const MOV_R10_RCX: [u8; 3] = [0x4c, 0x8b, 0xd1];
const SYSCALL_RET: [u8; 3] = [0x0f, 0x05, 0xc3];

/// What becomes of a system call.
pub(crate) enum Action {
    Allow,
    /// The program dies before the call.
    Kill,
    /// The call does nothing, and returns this status.
    Return(NTSTATUS),
    /// A write takes only this many bytes.
    Shorten(u32),
    /// The whole program stops just after the call, until `meanwhile` has returned.
    PauseAfter,
}

/// A system call that is about to be made.
pub(crate) struct Call<'a> {
    pub(crate) name: &'static str,
    /// It is the call's `nth` use, counting from 1.
    pub(crate) nth: usize,
    program: &'a Program,
    registers: &'a CONTEXT,
}

impl Call<'_> {
    /// Counts from 0. The first four are in registers, and the rest follow on the stack.
    fn argument(&self, index: u64) -> u64 {
        let CONTEXT { Rcx, Rdx, R8, R9, .. } = *self.registers;
        let in_register = [Rcx, Rdx, R8, R9].get(index as usize).copied();
        in_register.unwrap_or_else(|| self.program.word(on_stack(self.registers, index)))
    }

    fn name_for(&self, stub: &CStr) -> Option<&'static str> {
        const FILE_OPEN: u32 = 1;
        Some(match stub.to_bytes() {
            b"NtCreateFile" => match (self.argument(7) as u32, self.argument(1) as u32) {
                (FILE_OPEN, rights) if rights & DELETE != 0 => "open_to_remove",
                (FILE_OPEN, rights) if rights & FILE_READ_DATA != 0 => "open",
                (FILE_OPEN, _) => return None,
                _ => "create",
            },
            b"NtWriteFile" => "write",
            b"NtSetSecurityObject" => "set_security",
            b"NtLockFile" => "lock",
            b"NtUnlockFile" => "unlock",
            // The values of `FILE_INFORMATION_CLASS`.
            b"NtSetInformationFile" => match self.argument(4) as u32 {
                4 => "set_attributes",
                10 => "rename",
                65 => "posix_rename",
                11 | 72 => "link",
                13 => "delete",
                64 => "posix_delete",
                19 | 20 => "set_len",
                _ => return None,
            },
            _ => "flush",
        })
    }

    /// The last name in the path that is opened, created or renamed to.
    pub(crate) fn name_given(&self) -> Option<String> {
        let word = |address| self.program.word(address);
        let (text, bytes) = match self.name {
            // `OBJECT_ATTRIBUTES` points to a `UNICODE_STRING`.
            "create" | "open" | "open_to_remove" => {
                let string = word(self.argument(2) + 16);
                (word(string + 8), word(string) as u16)
            }
            // `FILE_RENAME_INFORMATION` ends with the name.
            "rename" | "posix_rename" => {
                (self.argument(2) + 20, (word(self.argument(2) + 12) >> 32) as u16)
            }
            _ => return None,
        };
        let bytes = self.program.read(text, (bytes > 0).then_some(bytes.into())?);
        let units = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes));
        String::from_utf16_lossy(&units).rsplit('\\').next().map(str::to_owned)
    }

    /// The file that the call works on, unless it is a pipe or a console.
    fn file(&self) -> Option<fs::File> {
        let (from, theirs) = (self.program.handle(), self.argument(0) as HANDLE);
        let mut ours = ptr::null_mut();
        // SAFETY: a handle that is made here has no other owner.
        unsafe {
            let to = GetCurrentProcess();
            let made = DuplicateHandle(from, theirs, to, &mut ours, 0, 0, DUPLICATE_SAME_ACCESS);
            let file = (made != 0).then(|| fs::File::from_raw_handle(ours));
            file.filter(|_| GetFileType(ours) == FILE_TYPE_DISK)
        }
    }

    /// The path of the file that the call works on, with `/` between its names.
    pub(crate) fn path(&self) -> Option<String> {
        let (file, mut path) = (self.file()?, [0; 1024]);
        // SAFETY: the buffer has the length that is given.
        let len =
            unsafe { GetFinalPathNameByHandleW(file.as_raw_handle(), path.as_mut_ptr(), 1024, 0) };
        Some(String::from_utf16_lossy(&path[..len as usize]).replace('\\', "/"))
    }

    /// The offsets in a file that a write covers, or that a new length adds.
    pub(crate) fn range(&self) -> Option<std::ops::Range<u64>> {
        const AT_THE_END: u64 = u64::MAX;
        let mut file = matches!(self.name, "write" | "set_len").then(|| self.file())??;
        let len = file.metadata().unwrap().len();
        if self.name == "set_len" {
            return Some(len..self.program.word(self.argument(2)));
        }
        let offset = Some(self.argument(7)).filter(|it| *it != 0).map(|it| self.program.word(it));
        let start = match offset {
            Some(AT_THE_END) => len,
            Some(offset) => offset,
            // A file that is open only to append is written at its end, wherever its position is.
            None => len.max(file.stream_position().unwrap()),
        };
        Some(start..start + u64::from(self.argument(6) as u32))
    }
}

/// Runs a command, and lets `decide` say what becomes of each of its own calls. Its children run freely.
pub(crate) fn debug(
    command: &mut Command,
    mut decide: impl FnMut(&Call<'_>) -> Action,
    meanwhile: impl FnOnce(),
) -> Output {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.creation_flags(DEBUG_ONLY_THIS_PROCESS).spawn().unwrap();
    let program =
        Program { id: child.id(), process: child.as_handle().try_clone_to_owned().unwrap() };
    // Only this thread can debug the program, so another keeps its pipes from filling up.
    let output = thread::spawn(|| child.wait_with_output().unwrap());

    let (mut stubs, mut uses) = (BTreeMap::new(), BTreeMap::new());
    let (mut pause, mut meanwhile, mut is_killed) = (None, Some(meanwhile), false);
    program.on_each_breakpoint(|thread, address| {
        if is_killed {
            return;
        }
        // The loader stops once by itself, before the program's first instruction.
        if stubs.is_empty() {
            stubs = program.break_at_stubs();
            return;
        }
        let mut registers = Registers::of(thread);
        registers.context.Rip = address;
        if let Some((_, code)) = pause.take_if(|(at, _): &mut (u64, Vec<u8>)| *at == address) {
            program.write(address, &code);
            meanwhile.take().expect("a program pauses once")();
            return registers.store();
        }
        let mut call = Call { name: "", nth: 0, program: &program, registers: &registers.context };
        let action = call.name_for(stubs[&address]).map_or(Action::Allow, |name| {
            (call.name, call.nth) = (name, *uses.entry(name).and_modify(|n| *n += 1).or_insert(1));
            decide(&call)
        });
        let context = &mut registers.context;
        (context.R10, context.Rip) = (context.Rcx, address + MOV_R10_RCX.len() as u64);
        match action {
            Action::Allow => {}
            // The thread goes back to the breakpoint, in case it runs before the kill takes hold.
            Action::Kill => (context.Rip, is_killed) = (address, true),
            Action::Return(status) => {
                let syscall = memchr::memmem::find(&program.read(address, 32), &SYSCALL_RET);
                let ret = address + syscall.expect("a stub makes a system call") as u64 + 2;
                (context.Rax, context.Rip) = (u64::from(status.cast_unsigned()), ret);
            }
            Action::Shorten(len) => program.write(on_stack(context, 6), &len.to_le_bytes()),
            Action::PauseAfter => {
                let caller = program.word(context.Rsp);
                pause = Some((caller, program.read(caller, BREAKPOINT.len())));
                program.write(caller, &BREAKPOINT);
            }
        }
        registers.store();
        if is_killed {
            program.kill();
        }
    });
    output.join().unwrap()
}

/// The address of an argument that is not among the first four.
fn on_stack(registers: &CONTEXT, index: u64) -> u64 {
    registers.Rsp + 8 * (index + 1)
}

#[track_caller]
fn check(succeeded: i32) {
    assert!(succeeded != 0, "{}", io::Error::last_os_error());
}

struct Program {
    id: u32,
    process: OwnedHandle,
}

impl Program {
    fn handle(&self) -> HANDLE {
        self.process.as_raw_handle()
    }

    /// Calls `stopped` with a thread's ID and an address, until the program has ended.
    fn on_each_breakpoint(&self, mut stopped: impl FnMut(u32, u64)) {
        let mut event = DEBUG_EVENT::default();
        while event.dwDebugEventCode != EXIT_PROCESS_DEBUG_EVENT {
            // SAFETY: the event's code says which field of its union is set. A debugger owns the
            // handles of the files that were loaded.
            unsafe {
                check(WaitForDebugEvent(&mut event, INFINITE));
                let close = |file: HANDLE| {
                    drop((!file.is_null()).then(|| OwnedHandle::from_raw_handle(file)))
                };
                let mut answer = DBG_CONTINUE;
                match event.dwDebugEventCode {
                    CREATE_PROCESS_DEBUG_EVENT => close(event.u.CreateProcessInfo.hFile),
                    LOAD_DLL_DEBUG_EVENT => close(event.u.LoadDll.hFile),
                    EXCEPTION_DEBUG_EVENT => match event.u.Exception.ExceptionRecord {
                        record if record.ExceptionCode == EXCEPTION_BREAKPOINT => {
                            stopped(event.dwThreadId, record.ExceptionAddress as u64);
                        }
                        _ => answer = DBG_EXCEPTION_NOT_HANDLED,
                    },
                    _ => {}
                }
                // This fails if the thread has just been killed.
                ContinueDebugEvent(event.dwProcessId, event.dwThreadId, answer);
            }
        }
    }

    /// Returns each stub by its address. Wine lacks some.
    fn break_at_stubs(&self) -> BTreeMap<u64, &'static CStr> {
        let find = |name: &'static CStr| {
            // SAFETY: both names end in a zero byte, and `ntdll.dll` is never unloaded.
            let stub = unsafe {
                GetProcAddress(GetModuleHandleA(c"ntdll.dll".as_ptr().cast()), name.as_ptr().cast())
            };
            Some((stub? as usize as u64, name))
        };
        let stubs = BTreeMap::from_iter(STUBS.into_iter().filter_map(find));
        for (address, name) in &stubs {
            assert_eq!(self.read(*address, 3), MOV_R10_RCX, "another program has hooked {name:?}");
            self.write(*address, &BREAKPOINT);
        }
        stubs
    }

    fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0_u8; len];
        let buffer = bytes.as_mut_ptr().cast();
        // SAFETY: the buffer has the length that is given.
        check(unsafe {
            ReadProcessMemory(self.handle(), address as _, buffer, len, ptr::null_mut())
        });
        bytes
    }

    fn word(&self, address: u64) -> u64 {
        u64::from_le_bytes(self.read(address, 8).try_into().unwrap())
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        let (buffer, len) = (bytes.as_ptr().cast(), bytes.len());
        // SAFETY: the buffer has the length that is given, and only the other process is changed.
        unsafe {
            check(WriteProcessMemory(self.handle(), address as _, buffer, len, ptr::null_mut()));
            check(FlushInstructionCache(self.handle(), address as _, len));
        }
    }

    fn kill(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateProcess(self.handle(), KILLED.cast_unsigned()) };
    }
}

/// A test that fails leaves no program stopped.
impl Drop for Program {
    fn drop(&mut self) {
        if thread::panicking() {
            self.kill();
            // SAFETY: it takes no pointer.
            unsafe { DebugActiveProcessStop(self.id) };
        }
    }
}

/// The system needs a `CONTEXT` to be aligned like this.
#[repr(C, align(16))]
struct Registers {
    context: CONTEXT,
    thread: OwnedHandle,
}

impl Registers {
    fn of(thread: u32) -> Self {
        let flags = CONTEXT_CONTROL_AMD64 | CONTEXT_INTEGER_AMD64;
        let context = CONTEXT { ContextFlags: flags, ..CONTEXT::default() };
        // SAFETY: the new handle has no other owner, and the context is aligned.
        unsafe {
            let thread = OpenThread(THREAD_GET_CONTEXT | THREAD_SET_CONTEXT, 0, thread);
            check((!thread.is_null()).into());
            let mut registers = Self { context, thread: OwnedHandle::from_raw_handle(thread) };
            check(GetThreadContext(thread, &mut registers.context));
            registers
        }
    }

    fn store(&self) {
        // SAFETY: the handle is open, and the context is aligned.
        check(unsafe { SetThreadContext(self.thread.as_raw_handle(), &self.context) });
    }
}
