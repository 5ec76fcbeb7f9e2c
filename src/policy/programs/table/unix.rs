//! Shell built-ins, and the programs that come with Linux and macOS or commonly replace them.

use crate::policy::programs::program::Condition::{
    AwkProgram, MaxOperands, NoOperandStartsWith, OperandsStartWith, SedScript, ShellVariables,
    TestExpression, Unpacker, ValuesApart, WithFlag, WithFlagAlone,
};
use crate::policy::programs::program::Operands::{
    Changed, CodeThenFiles, Copied, Files, Moved, Names, PatternThenFiles, Text,
};
use crate::policy::programs::program::Recursion::{Always, With};
use crate::policy::programs::program::Syntax::{FlagsFirst, Tar, Words};
use crate::policy::programs::program::{Program, changes, reads, reads_with};

#[rustfmt::skip]
pub(super) const PROGRAMS: &[Program] = &[
    // The shell.
    reads(&["echo", "true", "false", ":", "pwd", "exit", "sleep", "type", "which", "whereis", "seq", "expr", "basename",
        "dirname", "tr", "printenv", "whoami", "id", "groups", "uname", "nproc", "uptime", "tty", "locale", "getconf",
        "getent", "cal", "who", "w", "ps", "pgrep", "pidof", "pstree", "free", "vmstat", "lscpu", "lsblk", "netstat", "sw_vers",
        "lsb_release", "dig", "nslookup", "host", "break", "continue"], "").operands(Text),
    reads(&["cd", "pushd", "popd"], "").operands(Names),
    reads(&["printf"], "!-v=").syntax(FlagsFirst(0)).operands(Text),
    reads(&["test", "[", "[["], "").syntax(Words).operands(Names).only(TestExpression),
    reads_with(&["read"], "-r -d= -n= -t=").operands(Text).only(ShellVariables),
    reads_with(&["set"], "-e -u -x -v -E -o=").operands(Text).only(MaxOperands(0)),

    // Looking at files.
    reads(&["ls"], "-a,--all -A,--almost-all -R,--recursive -I,--ignore= --hide=").operands(Names),
    reads(&["stat", "realpath", "readlink", "df"], "").operands(Names),
    reads(&["du"], "--exclude= -d,--max-depth=").operands(Names),
    reads(&["tree"], "!-o=@ !-R -L= -I= -P=").operands(Names).only(ValuesApart),
    reads(&["cat", "tac", "nl", "wc", "rev", "fold", "fmt", "expand", "unexpand", "paste", "join", "comm", "cmp", "column",
        "od", "hexdump", "strings", "cksum", "sum", "md5", "md5sum", "sha1sum", "sha256sum", "sha512sum", "shasum", "b2sum",
        "zcat", "bzcat", "xzcat", "zipinfo", "numfmt"], ""),
    reads(&["head"], "-#,-n,--lines= -c,--bytes= -q,--quiet -v,--verbose"),
    reads(&["tail"], "-#,-n,--lines= -c,--bytes= -f,--follow -F -q,--quiet -v,--verbose"),
    reads(&["cut"], "-d,--delimiter= -f,--fields= -c,--characters= -b,--bytes="),
    reads(&["file"], "!-C,--compile !-p,--preserve-date -m,--magic-file=@ -f,--files-from=@"),
    reads(&["diff"], "-r,--recursive -x,--exclude= -I,--ignore-matching-lines= -U= -u,--unified -q,--brief !-l,--paginate")
        .recursive(Always),
    reads(&["sort"], "!-o,--output=@ !--compress-program= !-T,--temporary-directory=@ -k,--key= -t,--field-separator=
        -S,--buffer-size= -r,--reverse -n,--numeric-sort -u,--unique -h,--human-numeric-sort -V,--version-sort -c,--check"),
    reads_with(&["uniq"], "-c,--count -d,--repeated -D -u,--unique -i,--ignore-case -f,--skip-fields= -s,--skip-chars=
        -w,--check-chars= -z,--zero-terminated").only(MaxOperands(1)),
    reads_with(&["xxd"], "-l= -s= -c= -g= -ps,-p -b -u -i -e -r").syntax(Words).only(MaxOperands(1)),
    reads(&["base64"], "!-o,--output=@ -d,-D,--decode -w,--wrap=").only(MaxOperands(1)),
    reads_with(&["less", "more"], "-N -S -R -r -F -X -i -n").only(NoOperandStartsWith('+')),
    reads_with(&["bat"], "-p,--plain -n,--number -A,--show-all -l,--language= -r,--line-range= --style= --color= -P,--no-paging"),
    reads(&["nm", "objdump", "readelf", "size"], "!--plugin=@"),

    // Searching and filtering.
    reads(&["grep", "egrep", "fgrep", "zgrep"], "-e,--regexp= -f,--file=@ -r,-R,--dereference-recursive,--recursive
        -d,--directories= -D,--devices= -A,--after-context= -B,--before-context= -#,-C,--context= -m,--max-count= --include=
        --exclude= --exclude-dir= --exclude-from=@ --color,--colour=? -i,--ignore-case -v,--invert-match -n,--line-number
        -l,--files-with-matches -L,--files-without-match -c,--count -o,--only-matching -q,--silent,--quiet -w,--word-regexp
        -x,--line-regexp -E,--extended-regexp -F,--fixed-strings -P,--perl-regexp -h,--no-filename -H,--with-filename
        -s,--no-messages -a,--text -I").operands(PatternThenFiles("--regexp --file")).recursive(With("--recursive --directories")),
    reads(&["rg"], "!--pre= !--hostname-bin= -e,--regexp= -f,--file=@ -g,--glob= --iglob= --pre-glob= -t,--type= -T,--type-not=
        --type-add= -A,--after-context= -B,--before-context= -C,--context= -m,--max-count= -d,--max-depth= -M,--max-columns=
        -r,--replace= -j,--threads= -E,--encoding= --color= --sort= --ignore-file=@ --files --type-list -.,--hidden
        -u,--unrestricted --no-ignore -p,--pretty -i,--ignore-case -n,--line-number -l,--files-with-matches -c,--count
        -F,--fixed-strings -w,--word-regexp -S,--smart-case -v,--invert-match -o,--only-matching -U,--multiline")
        .operands(PatternThenFiles("--regexp --file --files --type-list")).recursive(Always),
    reads(&["ag"], "!--pager= -G,--file-search-regex= --ignore= --hidden -u,--unrestricted").operands(PatternThenFiles("")).recursive(Always),
    reads(&["find"], "!-delete !-exec !-execdir !-ok !-okdir !-fprint=@ !-fprint0=@ !-fprintf=@ !-fls=@ -name= -iname= -path=
        -ipath= -wholename= -regex= -iregex= -lname= -type= -maxdepth= -mindepth= -size= -mtime= -mmin= -atime= -amin= -ctime=
        -cmin= -newer=@ -newermt= -perm= -user= -group= -printf= -print -print0 -prune -empty -not -o,-or -a,-and -ls -L")
        .syntax(Words).operands(Names).recursive(With("-delete -exec -ok")),
    reads(&["fd", "fdfind"], "!-x,--exec !-X,--exec-batch -e,--extension= -t,--type= -E,--exclude= -d,--max-depth= -S,--size=
        -H,--hidden -I,--no-ignore -g,--glob").operands(Names),
    reads_with(&["sed"], "!-i,-I,--in-place=? -e,--expression=% !-f,--file=@ -n,--silent,--quiet -E,-r,--regexp-extended
        -s,--separate -u,--unbuffered -z,--null-data --posix --sandbox").operands(CodeThenFiles("--expression --file")).only(SedScript),
    reads_with(&["awk", "gawk", "mawk"], "-F,--field-separator= -v,--assign= -e,--source=% !-f,--file=@ !-i,--include=")
        .syntax(FlagsFirst(0)).operands(CodeThenFiles("--source --file")).only(AwkProgram),
    reads(&["jq"], "--arg== --argjson== --slurpfile== --rawfile== -f,--from-file --indent= -r,--raw-output -c,--compact-output
        -s,--slurp -e,--exit-status -n,--null-input -S,--sort-keys").operands(PatternThenFiles("--from-file")),
    reads_with(&["yq"], "!-i,--in-place,--inplace -r,--raw-output -P,--prettyPrint -o,--output-format= -p,--input-format=
        -e,--exit-status -N,--no-doc -I,--indent=").operands(PatternThenFiles("")),

    // The machine.
    reads_with(&["date"], "-u,--universal,--utc -d,--date= -r,--reference=@ -I,--iso-8601=? -R,--rfc-email --rfc-3339= !-s,--set=
        !-f,--file=@")
        .operands(Text).only(OperandsStartWith('+')),
    reads_with(&["hostname"], "-f,--fqdn -s,--short -i,--ip-address -I,--all-ip-addresses -d,--domain").only(MaxOperands(0)),
    reads(&["lsof"], "!-D=").operands(Names),
    reads(&["ss"], "!-K,--kill !-D,--diag=@").operands(Text),
    reads_with(&["top"], "-b -n= -l= -o= -p= -u=").only(MaxOperands(0)),
    reads_with(&["mount"], "-l,--show-labels -t,--types=").only(MaxOperands(0)),
    reads_with(&["crontab"], "-l -u= !-r !-e").only(WithFlagAlone("-l")),
    changes(&["kill"], "-#,-n,-s,--signal= -l,--list -KILL -SIGKILL -TERM -SIGTERM -HUP -INT").operands(Text),
    changes(&["pkill", "killall"], "-#,--signal= -f,--full -u,--user= -x,--exact -KILL -SIGKILL -TERM -SIGTERM -HUP -INT").operands(Text),

    // Changing files.
    changes(&["rm"], "-r,-R,--recursive -f,--force -d,--dir -i -I --interactive=? -v,--verbose --no-preserve-root
        --preserve-root=? --one-file-system")
        .operands(Changed).recursive(With("--recursive")),
    changes(&["cp"], "-r,-R,--recursive -a,--archive -f,--force -i,--interactive -n,--no-clobber -p --preserve=? -l,--link
        -s,--symbolic-link -L,--dereference -P,--no-dereference -u,--update -t,--target-directory=@ -T,--no-target-directory
        -v,--verbose --parents")
        .operands(Copied).shorthands("--archive=--archive,--recursive").recursive(With("--recursive")),
    changes(&["ditto"], "-c -k -x -v -V").operands(Copied).recursive(Always),
    changes(&["mv"], "-f,--force -i,--interactive -n,--no-clobber -u,--update -t,--target-directory=@ -T,--no-target-directory
        -v,--verbose")
        .operands(Moved).recursive(Always),
    changes(&["ln"], "-s,--symbolic -f,--force -n,--no-dereference -r,--relative -t,--target-directory=@ -v,--verbose")
        .operands(Copied),
    changes(&["mkdir"], "-p,--parents -m,--mode= -v,--verbose").operands(Changed),
    changes(&["rmdir"], "-p,--parents -v,--verbose").operands(Changed),
    changes(&["touch"], "-a -m -c,--no-create -d,--date= -r,--reference=@ -t=").operands(Changed),
    changes(&["chmod", "chown", "chgrp"], "-R,--recursive -f,--silent,--quiet -v,--verbose -c,--changes -h,--no-dereference
        --reference=@ --no-preserve-root")
        .operands(Changed).recursive(With("--recursive")),
    changes(&["tee"], "-a,--append -i,--ignore-interrupts").operands(Changed),
    changes(&["truncate"], "-s,--size= -c,--no-create -r,--reference=@").operands(Changed),
    changes(&["shred"], "-f,--force -n,--iterations= -u,--remove -z,--zero -v,--verbose").operands(Changed),
    changes(&["patch"], "-p,--strip= -i,--input=@ -o,--output=@ -d,--directory=/ -R,--reverse -f,--force --dry-run"),
    changes(&["dd", "unlink"], "").operands(Changed),
    changes(&["install"], "-m,--mode= -o,--owner= -g,--group= -t,--target-directory=@").operands(Copied),
    changes(&["source", ".", "split"], "").operands(Files),

    // Archives.
    reads_with(&["tar"], "-t,--list -f,--file=@ -z,--gunzip,--gzip -j,--bzip2 -J,--xz --zstd -v,--verbose -C,--directory=/ --exclude=
        --wildcards !-c,--create !-x,--get,--extract !-r,--append !-u,--update !--delete !--remove-files !-T,--files-from=@
        !-I,--use-compress-program= !-P,--absolute-names !-p,--preserve-permissions !--strip-components=")
        .syntax(Tar).only(WithFlag("--list")).recursive(With("--create --append --update")),
    reads_with(&["unzip"], "-l -t -p -v -q !-o !-d=@").syntax(FlagsFirst(0)).only(WithFlag("-l -t -p -v")),
    changes(&["zip"], "-r,--recurse-paths -m,--move -q,--quiet -x,--exclude=")
        .operands(Files).recursive(With("--recurse-paths")),
    reads_with(&["gzip", "gunzip", "bzip2", "xz"], "-c,--to-stdout,--stdout -l,--list -t,--test -d,--decompress -k,--keep
        -f,--force -r,--recursive -v,--verbose -#").only(Unpacker).recursive(With("--recursive")),
];
