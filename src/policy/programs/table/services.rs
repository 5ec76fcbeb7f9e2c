//! Clients of GitHub, containers, clusters and the service manager.

use crate::policy::programs::program::Condition::{GetRequest, WithFlag};
use crate::policy::programs::program::Operands::Text;
use crate::policy::programs::program::Syntax::{FlagsFirst, Words};
use crate::policy::programs::program::{Program, changes, reads_with};

const GH_QUERIES: Program = reads_with(
    &["list", "view", "status", "diff", "checks"],
    "--json= -q,--jq= --template= -L,--limit= --state= --author= --assignee= --label= --search= --base= --head= --branch=
    --workflow= --status= --user= --event= --commit= --job= --milestone= --comments --log --log-failed --name-only --patch
    --color= --draft --all --required --verbose --exit-status -s -A -a -l -S -B -H -b -c -u -j !--web",
)
.operands(Text);

const GH_CHANGES: Program = changes(
    &["create", "edit", "comment", "review", "close", "reopen", "delete", "upload"],
    "-t,--title= -b,--body= -F,--body-file=@ -B,--base= -H,--head= -l,--label= -a,--assignee= -r,--reviewer= -m,--milestone=
    -p,--project= -n,--notes= --notes-file=@ --generate-notes --target= -d,--draft -f,--fill -w,--web -c,--comment --approve
    --add-label= --remove-label= --public --private --delete-branch --clobber -y,--yes --dry-run",
);

const DOCKER_QUERY: &str = "-a,--all -q,--quiet --filter= --format= -f --no-trunc -s,--size -n,--tail,--last= -l,--latest --since=
    --until= -t,--timestamps --follow --digests --type= --no-stream --services --no-color -v,--verbose";

const DOCKER_RUN: Program = changes(
    &["run", "create", "exec"],
    "-i,--interactive -t,--tty -T -d,--detach --rm --name= -e,--env= --env-file=@ -v,--volume=@ --mount= -p,--publish=
    -P,--publish-all -w,--workdir= -u,--user= --net,--network= --entrypoint= --privileged --cap-add= --cap-drop= --device=
    --pid= --ipc= --security-opt= --platform= --pull= --restart= -m,--memory= --cpus= --gpus= -l,--label= -h,--hostname=
    --add-host= --shm-size= --init --read-only --no-deps",
)
.syntax(FlagsFirst(0));

const DOCKER_REMOVE: Program =
    changes(&["rm", "rmi", "prune"], "-f,--force -v,--volumes -a,--all --filter=").operands(Text);

const COMPOSE: &[Program] = &[
    reads_with(&["ps", "logs", "ls", "images", "top", "version", "config"], DOCKER_QUERY)
        .operands(Text),
    changes(&["up"], "-d,--detach --build --force-recreate --remove-orphans --wait --no-deps"),
    changes(&["down"], "-v,--volumes --rmi= --remove-orphans -t,--timeout="),
    DOCKER_RUN,
    DOCKER_REMOVE,
];
const COMPOSE_FLAGS: &str =
    "-f,--file=@ -p,--project-name= --profile= --env-file=@ --project-directory=@";

#[rustfmt::skip]
pub(super) const PROGRAMS: &[Program] = &[
    changes(&["gh"], "-R,--repo= --help").subcommands(&[
        changes(&["pr", "issue", "repo", "release", "run", "workflow", "gist", "label"], "").aliases("ls=list new=create")
            .subcommands(&[GH_QUERIES, GH_CHANGES,
                changes(&["merge"], "-m,--merge -s,--squash -r,--rebase -d,--delete-branch --admin --auto -t,--subject= -b,--body=
                    -F,--body-file=@ --match-head-commit=")]),
        changes(&["auth"], "").subcommands(&[reads_with(&["status"], "-h,--hostname=")]),
        changes(&["secret", "variable"], "").aliases("ls=list remove=delete").subcommands(&[GH_QUERIES]),
        changes(&["search"], "").subcommands(&[
            Program { names: &["issues", "prs", "repos", "code", "commits"], ..GH_QUERIES },
        ]),
        reads_with(&["api"], "-X,--method= !-f,--raw-field= !-F,--field= !--input=@ -H,--header= -q,--jq= -t,--template=
            --paginate --slurp -i,--include --silent !--hostname= -p,--preview= --cache=").operands(Text).only(GetRequest),
        reads_with(&["status", "version"], ""),
    ]),
    changes(&["docker", "podman"], "!-H,--host= -c,--context= !--config=@ -D,--debug -l,--log-level= -v,--version").keeping_its_flags()
        .subcommands(&[
            reads_with(&["ps", "images", "logs", "inspect", "version", "info", "top", "port", "history", "stats", "diff"], DOCKER_QUERY)
                .operands(Text),
            DOCKER_RUN,
            DOCKER_REMOVE,
            changes(&["container", "image", "volume", "network", "system", "context", "builder"], "").aliases("list=ls remove=rm")
                .subcommands(&[
                    reads_with(&["ls", "inspect", "logs", "history", "df", "info", "show"], DOCKER_QUERY).operands(Text),
                    DOCKER_RUN,
                    DOCKER_REMOVE,
                ]),
            changes(&["compose"], COMPOSE_FLAGS).keeping_its_flags().subcommands(COMPOSE),
            changes(&["build"], "-t,--tag= -f,--file=@ --build-arg= --target= --platform= --no-cache --pull --push --secret= -q,--quiet"),
            changes(&["push", "pull"], "-a,--all-tags --platform= -q,--quiet").operands(Text),
            changes(&["stop", "start", "restart", "kill", "tag", "cp", "login"], "-t,--time= -s,--signal="),
        ]),
    changes(&["docker-compose"], COMPOSE_FLAGS).keeping_its_flags().subcommands(COMPOSE),
    changes(&["kubectl"], "-n,--namespace= --context= --cluster= !--kubeconfig=@ !-s,--server= -A,--all-namespaces -l,--selector=
        -o,--output= --request-timeout=").subcommands(&[
        reads_with(&["get", "describe", "top", "explain", "version", "api-resources", "api-versions", "events"], "-w,--watch
            --show-labels --no-headers --field-selector= --sort-by= --client --containers -f,--filename=@").operands(Text),
        reads_with(&["logs"], "-f,--follow -p,--previous -c,--container= --tail= --since= --timestamps --all-containers").operands(Text),
        changes(&["config"], "").subcommands(&[reads_with(&["view", "current-context", "get-contexts"], "--minify")]),
        changes(&["rollout"], "").subcommands(&[reads_with(&["status", "history"], "")]),
        changes(&["apply", "create", "delete", "replace"], "-f,--filename=@ -k,--kustomize=@ -R,--recursive --all --force
            --grace-period= --dry-run=? --prune --from-file=@ --from-env-file=@"),
        changes(&["exec"], "-i,--stdin -t,--tty -c,--container="),
    ]),
    changes(&["helm"], "-n,--namespace= --kube-context= -A,--all-namespaces -f,--values=@ --set= --force")
        .aliases("ls=list delete=uninstall del=uninstall un=uninstall")
        .subcommands(&[reads_with(&["list", "status", "history", "version"], "-a,--all -o,--output=").operands(Text)]),
    changes(&["terraform", "tofu"], "-chdir=/").syntax(Words).subcommands(&[
        reads_with(&["version", "output", "show"], "-json -raw -no-color").syntax(Words),
        changes(&["apply", "destroy", "plan", "init"], "-auto-approve -destroy -var= -var-file=@ -target= -out=@").syntax(Words),
    ]),
    changes(&["systemctl"], "--user --no-pager -l,--full -a,--all -t,--type= --state= --failed -q,--quiet --now -f,--force").subcommands(&[
        reads_with(&["status", "is-active", "is-enabled", "is-failed", "list-units", "list-unit-files", "list-timers", "show", "cat"],
            "-n,--lines= -p,--property=").operands(Text),
    ]),
    reads_with(&["journalctl"], "-u,--unit= -n,--lines=? -f,--follow -e,--pager-end -x,--catalog -b,--boot=? -k,--dmesg -r,--reverse
        -S,--since= -U,--until= -p,--priority= -o,--output= -g,--grep= --no-pager --user --disk-usage").operands(Text),
    reads_with(&["pg_isready"], "-h,--host= -p,--port= -U,--username= -d,--dbname= -q,--quiet"),
    reads_with(&["psql"], "-V,--version !-c,--command=% !-f,--file=@ -h,--host= -p,--port= -U,--username= -d,--dbname=")
        .only(WithFlag("--version")),
];
