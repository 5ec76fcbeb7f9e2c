//! Git.

use crate::policy::programs::program::Condition::{
    GitConfig, MaxOperands, MaxOperandsUnless, PlainNames, WithFlag,
};
use crate::policy::programs::program::Operands::{Changed, Moved, Names, PatternThenFiles, Text};
use crate::policy::programs::program::Recursion::{Always, With};
use crate::policy::programs::program::Syntax::FlagsFirst;
use crate::policy::programs::program::{Program, changes, reads, reads_with};

#[rustfmt::skip]
pub(super) const PROGRAMS: &[Program] = &[
    changes(&["git"], "-C=/ !-c= !--config-env= !--git-dir=@ --work-tree=@ --namespace= !--exec-path=? !-p,--paginate
        -P,--no-pager --bare --no-replace-objects --no-optional-locks --no-lazy-fetch --no-advice --literal-pathspecs
        --glob-pathspecs --noglob-pathspecs --icase-pathspecs --attr-source= -v,--version -h,--help")
        .keeping_its_flags().subcommands(SUBCOMMANDS).aliases("stage=add annotate=blame"),
];

/// The flags of the subcommands that show commits or differences.
const LOG: &str = "!--output=@ !--ext-diff !--show-signature -#,-n,--max-count= --skip= --since,--after= --until,--before=
    --author= --committer= --grep= -S= -G= -L= -O=@ --format=? --pretty=? --date= --diff-filter= -U,--unified=?
    -p,-u,--patch -s,--no-patch --oneline --graph --all --decorate=? --stat=? --numstat --shortstat --name-only
    --name-status --staged,--cached --no-index --follow --reverse --color=? --no-color --no-ext-diff --quiet --check
    -M,--find-renames=? -C,--find-copies=? -B,--break-rewrites=? -w,--ignore-all-space --first-parent --no-merges --count";

#[rustfmt::skip]
const SUBCOMMANDS: &[Program] = &[
    reads(&["log", "show", "diff", "whatchanged", "rev-list", "diff-tree", "diff-index", "diff-files", "range-diff"], LOG),
    reads(&["shortlog"], "!--output=@ -s,--summary -n,--numbered -e,--email --since,--after= --until,--before= --author="),
    reads(&["blame"], "!--output=@ -L= -S=@ --contents=@ --since= --date="),
    reads(&["status"], "-s,--short -b,--branch --porcelain=? -u,--untracked-files=? --ignored=? -v,--verbose").operands(Names),
    reads(&["ls-files", "ls-tree", "check-ignore", "check-attr"], "").operands(Names),
    reads(&["rev-parse", "describe", "merge-base", "name-rev", "show-ref", "show-branch", "for-each-ref", "cherry",
        "count-objects", "version", "var", "check-ref-format"], "").operands(Text),
    reads(&["cat-file"], "!--filters !--textconv"),
    reads(&["grep"], "!-O,--open-files-in-pager=? !--textconv -e= -f=@ -A,--after-context= -B,--before-context= -C,--context=
        -m,--max-count= --max-depth= --threads= --no-index --untracked --cached --or --and --not -o,--only-matching")
        .operands(PatternThenFiles("-e -f")).recursive(Always),
    reads_with(&["ls-remote"], "-h,-b,--heads,--branches -t,--tags --refs -q,--quiet --exit-code --get-url --symref --sort=")
        .operands(Text).only(PlainNames),
    reads_with(&["branch"], "-l,--list -a,--all -r,--remotes -v,--verbose -q,--quiet --show-current --contains=? --no-contains=?
        --merged=? --no-merged=? --points-at= --sort= --format= --color=? --no-color --column=? --no-column --abbrev=?
        -i,--ignore-case --omit-empty !-d,--delete !-D !-m,--move !-M !-c,--copy !-C !-f,--force !-t,--track=? !--no-track
        !-u,--set-upstream-to= !--unset-upstream !--edit-description !--create-reflog")
        .shorthands("-D=--delete,--force -M=--move,--force -C=--copy,--force").operands(Text)
        .only(MaxOperandsUnless(0, "--list --contains --no-contains --merged --no-merged --points-at")),
    reads_with(&["tag"], "-l,--list -n=? --contains=? --no-contains=? --merged=? --no-merged=? --points-at= --sort= --format=
        --color=? --column=? --no-column -i,--ignore-case --omit-empty !-d,--delete !-v,--verify !-a,--annotate !-m,--message=
        !-F,--file=@ !--trailer= !-e,--edit !-s,--sign !--no-sign !--cleanup= !-u,--local-user= !-f,--force !--create-reflog")
        .operands(Text).only(MaxOperandsUnless(0, "--list --contains --no-contains --merged --no-merged --points-at")),
    reads_with(&["config"], "-l,--list --get --get-all --get-regexp --get-urlmatch --global --system --local --worktree
        -f,--file=@ --show-origin --show-scope --name-only -z,--null --type= --bool --int --path --default= --includes
        !--add !--unset !--unset-all !--replace-all !--rename-section !--remove-section !-e,--edit")
        .syntax(FlagsFirst(0)).only(GitConfig),
    reads_with(&["remote"], "-v,--verbose").aliases("rm=remove").subcommands(&[
        reads_with(&["get-url"], "--push --all").operands(Text),
        reads_with(&["show"], "-n").operands(Text).only(PlainNames),
    ]),
    changes(&["stash"], "-m,--message= -u,--include-untracked -a,--all -k,--keep-index -p,--patch -q,--quiet -S,--staged --index")
        .subcommands(&[reads(&["list", "show"], LOG)]),
    reads(&["reflog"], LOG).subcommands(&[reads(&["show"], LOG)]),
    changes(&["worktree"], "-f,--force").subcommands(&[reads(&["list"], "")]),
    reads_with(&["submodule"], "-q,--quiet").subcommands(&[reads_with(&["status"], "--cached --recursive").operands(Names)]),
    reads_with(&["symbolic-ref"], "--short -q,--quiet !-d,--delete !-m=").only(MaxOperands(1)),
    reads_with(&["clean"], "-n,--dry-run -d -x -X -q,--quiet -e,--exclude= -f,--force !-i,--interactive").only(WithFlag("--dry-run")),
    changes(&["commit"], "-a,--all -m,--message= -F,--file=@ --author= --date= -c,--reedit-message= -C,--reuse-message= --fixup=
        --squash= --reset-author --trailer= -s,--signoff --no-signoff -t,--template=@ -e,--edit --no-edit --cleanup= --status
        --no-status -S,--gpg-sign=? --no-gpg-sign -i,--include --interactive -p,--patch -o,--only -n,--no-verify --verify
        --dry-run --short --branch --porcelain --long -z,--null --amend --no-post-rewrite -u,--untracked-files=?
        --pathspec-from-file=@ --pathspec-file-nul --allow-empty --allow-empty-message -q,--quiet -v,--verbose"),
    changes(&["push"], "-f,--force --force-with-lease=? --force-if-includes -d,--delete --branches,--all --mirror --tags
        --follow-tags --no-follow-tags -n,--dry-run --porcelain --prune -u,--set-upstream --repo= --receive-pack,--exec=
        --recurse-submodules= --thin --no-thin --progress --no-progress --no-verify --verify --signed=? --no-signed --atomic
        --no-atomic -o,--push-option= -4,--ipv4 -6,--ipv6 -q,--quiet -v,--verbose").operands(Text),
    changes(&["fetch"], "--all -a,--append -f,--force -p,--prune -P,--prune-tags -t,--tags -n,--no-tags --depth= --unshallow
        --dry-run -j,--jobs= --upload-pack= -q,--quiet -v,--verbose").operands(Text),
    changes(&["pull"], "--all -f,--force -p,--prune -r,--rebase=? --no-rebase --ff --ff-only --no-ff --autostash --no-edit
        --no-verify -s,--strategy= -X,--strategy-option= --depth= -t,--tags -q,--quiet -v,--verbose").operands(Text),
    changes(&["clone"], "-b,--branch= --depth= -o,--origin= -c,--config= -u,--upload-pack= --bare --mirror --single-branch
        --recursive,--recurse-submodules=? --filter= -n,--no-checkout -j,--jobs= -q,--quiet -v,--verbose"),
    changes(&["add"], "-A,--all -u,--update -f,--force -p,--patch -i,--interactive -n,--dry-run -N,--intent-to-add -v,--verbose
        --chmod= --renormalize --pathspec-from-file=@"),
    changes(&["rm"], "-f,--force -r --cached -n,--dry-run --ignore-unmatch -q,--quiet").operands(Changed).recursive(With("-r")),
    changes(&["mv"], "-f,--force -k -n,--dry-run -v,--verbose").operands(Moved).recursive(Always),
    changes(&["reset"], "--soft --mixed --hard --merge --keep -p,--patch -N,--intent-to-add -q,--quiet"),
    changes(&["checkout"], "-b= -B= -f,--force -d,--detach -t,--track=? --no-track --orphan= -m,--merge -2,--ours -3,--theirs
        -p,--patch --conflict= -q,--quiet"),
    changes(&["switch"], "-c,--create= -C,--force-create= -f,--discard-changes,--force -d,--detach -t,--track=? --no-track
        --orphan= -m,--merge -q,--quiet").operands(Text),
    changes(&["restore"], "-s,--source= -S,--staged -W,--worktree -p,--patch --ours --theirs -m,--merge -q,--quiet"),
    changes(&["merge"], "-m,--message= -F,--file=@ --ff --ff-only --no-ff --squash --commit --no-commit -e,--edit --no-edit
        --no-verify -s,--strategy= -X,--strategy-option= --abort --continue --quit --allow-unrelated-histories -q,--quiet")
        .operands(Text),
    changes(&["rebase"], "-i,--interactive --onto= -x,--exec=% --root --autosquash --autostash -f,--no-ff,--force-rebase
        --no-verify -s,--strategy= -X,--strategy-option= -r,--rebase-merges=? --abort --continue --skip --quit -q,--quiet")
        .operands(Text),
    changes(&["cherry-pick", "revert"], "-n,--no-commit -e,--edit --no-edit -m,--mainline= -x -s,--signoff
        -X,--strategy-option= --abort --continue --skip --quit").operands(Text),
    reads_with(&["apply"], "--check --stat --numstat --summary -R,--reverse -v,--verbose -p= --cached --index !--apply !-3,--3way !--reject")
        .only(WithFlag("--check --stat --numstat --summary")),
    changes(&["init"], "-b,--initial-branch= --bare --template=@ -q,--quiet"),
    changes(&["update-ref"], "-d -m= --no-deref --stdin").operands(Text),
    changes(&["gc"], "--aggressive --auto --prune=? --force -q,--quiet"),
    changes(&["archive"], "-o,--output=@ --format= --prefix= --remote="),
    changes(&["am", "bisect", "bundle", "filter-branch", "format-patch", "fsck", "help", "lfs", "maintenance", "notes",
        "prune", "repack", "replace", "sparse-checkout", "update-index", "difftool", "mergetool", "hash-object"], ""),
];
