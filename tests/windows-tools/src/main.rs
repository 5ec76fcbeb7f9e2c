//! The programs that the tests run, for Windows. It is one program, which acts by the name that it
//! has. With its own name, it fills a folder with links to itself: see `scripts/test-windows`.

mod curl;
mod kill;
mod shell;

use std::io::Write as _;
use std::path::Path;
use std::{env, fs, process};

type Utility = fn(env::ArgsOs) -> i32;

macro_rules! utilities {
    ($($name:ident)*) => { &[$((stringify!($name), |args| $name::uumain(args))),*] };
}

const UTILITIES: &[(&str, Utility)] = utilities!(
    uu_cat uu_cut uu_echo uu_env uu_false uu_grep uu_head uu_ln uu_mkdir uu_mv uu_printenv uu_printf
    uu_rm uu_rmdir uu_seq uu_sleep uu_tee uu_test uu_touch uu_true uu_truncate uu_wc uu_yes
);

fn main() {
    let program = env::current_exe().unwrap();
    let (name, script) =
        (program.file_stem().unwrap().to_str().unwrap(), program.with_extension(""));
    let args = Vec::from_iter(env::args().skip(1));
    let code = match name {
        // Windows reads no `#!` line, so `pay.exe` stands in for the script `pay` beside it.
        _ if script.is_file() => shell::main([vec![script.display().to_string()], args].concat()),
        "windows-tools" => link_all(&program, Path::new(&args[0])),
        "sh" | "bash" => shell::main(args),
        "kill" => kill::main(&args),
        "tail" => tail(&args),
        "curl" => curl::main(args),
        _ => {
            let (_, utility) = UTILITIES.iter().find(|(it, _)| &it[3..] == name).unwrap();
            uucore::locale::setup_localization(name).unwrap();
            utility(env::args_os())
        }
    };
    let _ = std::io::stdout().flush();
    process::exit(code);
}

/// `tail -n N` and `tail -N`, and a `tail -f` that only waits. That of uutils cannot read a pipe under Wine.
fn tail(args: &[String]) -> i32 {
    if args[0] == "-f" {
        std::thread::sleep(std::time::Duration::MAX);
    }
    let count = args.last().unwrap().trim_start_matches('-').parse().unwrap();
    let text = std::io::read_to_string(std::io::stdin()).unwrap();
    let lines = Vec::from_iter(text.split_inclusive('\n'));
    print!("{}", lines[lines.len().saturating_sub(count)..].concat());
    0
}

fn link_all(program: &Path, folder: &Path) -> i32 {
    fs::create_dir_all(folder).unwrap();
    for name in
        UTILITIES.iter().map(|(it, _)| &it[3..]).chain(["sh", "bash", "kill", "tail", "curl"])
    {
        fs::hard_link(program, folder.join(name).with_extension("exe")).unwrap();
    }
    0
}
