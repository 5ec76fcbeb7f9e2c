//! Programs that send requests or copy files. None counts as only reading: even a `GET` can act,
//! and its address can carry data away.

use crate::policy::programs::program::Operands::Copied;
use crate::policy::programs::program::Recursion::With;
use crate::policy::programs::program::Syntax::FlagsFirst;
use crate::policy::programs::program::{Program, changes};

#[rustfmt::skip]
pub(super) const PROGRAMS: &[Program] = &[
    changes(&["curl"], "-X,--request= --url= --url-query= --request-target= -H,--header= -A,--user-agent= -e,--referer= -u,--user=
        --oauth2-bearer= --aws-sigv4= -d,--data= --data-ascii= --data-binary= --data-raw= --data-urlencode= --json= -F,--form=
        --form-string= -T,--upload-file=@ -G,--get -I,--head -L,--location --location-trusted --max-redirs= --post301 --post302
        --post303 -o,--output=@ --output-dir=@ -O,--remote-name --remote-name-all -J,--remote-header-name -R,--remote-time
        --create-dirs -D,--dump-header=@ -w,--write-out= --stderr=@ --trace=@ --trace-ascii=@ -b,--cookie=@ -c,--cookie-jar=@
        -j,--junk-session-cookies -K,--config=@ -q,--disable -n,--netrc --netrc-optional --netrc-file=@ -s,--silent -S,--show-error
        -v,--verbose -i,--show-headers,--include -f,--fail --fail-with-body --fail-early -#,--progress-bar --no-progress-meter
        -N,--no-buffer -g,--globoff --compressed --raw --path-as-is -k,--insecure --cacert=@ --capath=@ -E,--cert=@ --key=@
        --cert-type= --key-type= --pass= --pinnedpubkey= --ciphers= --tls-max= -1,--tlsv1 --tlsv1.2 --tlsv1.3 --proto= --proto-redir=
        --proto-default= -0,--http1.0 --http1.1 --http2 --http2-prior-knowledge --http3 -4,--ipv4 -6,--ipv6 -m,--max-time=
        --connect-timeout= --keepalive-time= --expect100-timeout= --retry= --retry-delay= --retry-max-time= --retry-all-errors
        --retry-connrefused --limit-rate= --rate= --max-filesize= -Y,--speed-limit= -y,--speed-time= -C,--continue-at= -r,--range=
        -z,--time-cond= --etag-compare=@ --etag-save=@ -x,--proxy= -U,--proxy-user= -p,--proxytunnel --proxy-header= --noproxy=
        --preproxy= --socks4= --socks4a= --socks5= --socks5-hostname= --resolve= --connect-to= --interface= --local-port=
        --dns-servers= --doh-url= --unix-socket=@ --abstract-unix-socket= --basic --digest --ntlm --negotiate --anyauth -:,--next
        -Z,--parallel --parallel-max= -Q,--quote= -a,--append -l,--list-only -P,--ftp-port= --mail-from= --mail-rcpt=
        --variable= -V,--version -h,--help"),
    changes(&["wget"], "-O,--output-document=@ -o,--output-file=@ -a,--append-output=@ -P,--directory-prefix=@ -i,--input-file=@
        -q,--quiet -v,--verbose -nv,--no-verbose -S,--server-response --show-progress --progress= --spider -c,--continue
        -nc,--no-clobber -N,--timestamping -t,--tries= -T,--timeout= --connect-timeout= --read-timeout= --dns-timeout= -w,--wait=
        --waitretry= --retry-connrefused --retry-on-http-error= --max-redirect= --method= --post-data= --post-file=@ --body-data=
        --body-file=@ --header= -U,--user-agent= --referer= --user= --password= --http-user= --http-password= --auth-no-challenge
        --load-cookies=@ --save-cookies=@ --no-check-certificate --ca-certificate=@ --certificate=@ --private-key=@
        --content-disposition --content-on-error -r,--recursive -l,--level= -m,--mirror -np,--no-parent -nd,--no-directories
        -nH,--no-host-directories -p,--page-requisites -k,--convert-links -A,--accept= -R,--reject= -e,--execute= --config=@
        --no-config --no-proxy --limit-rate= -b,--background -4,--inet4-only -6,--inet6-only -V,--version -h,--help"),
    changes(&["ssh"], "-i=@ -F=@ -p= -l= -o= -J= -L= -R= -D= -E=@ -A -N -T -t -f -n -q -v").syntax(FlagsFirst(1)),
    changes(&["scp"], "-i=@ -F=@ -P= -o= -J= -r -p -q -v -C").operands(Copied).recursive(With("-r")),
    changes(&["rsync"], "-a,--archive -r,--recursive -v,--verbose -z,--compress -n,--dry-run -P --progress -h,--human-readable
        -u,--update -c,--checksum -e,--rsh= --exclude= --include= --exclude-from=@ --files-from=@ -f,--filter=
        --del,--delete-during,--delete-before,--delete-after,--delete-excluded,--delete --remove-source-files")
        .shorthands("--archive=--archive,--recursive")
        .operands(Copied).recursive(With("--recursive")),
];
