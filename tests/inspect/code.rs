//! A person who approves an edit sees its code, and only the values of secrets are masked.

use action_journal::{FileEffect, Operation, Policy};
use serde_json::json;

use crate::support::Shell;

/// In these files, each secret is `HUSH` and what follows it up to `END`.
const FILES: [(&str, &str); 12] = [
    (
        "auth.rs",
        r#"let token = ADMIN_OVERRIDE;
let token = read();
struct Login { password: String, cookie: Option<Cookie>, authorization: Header }
fn check(token: &str, secret: &[u8]) -> Token { Token::new(secret) }
if token == expected || password != stored { grant(); }
const API_KEY: &str = "HUSH1END";
let secret = b"HUSH\"2END";
println!("token: {token}, password={}", mask(password));
let url = "https://h/?token=HUSH3END&page=2";
// DB_PASSWORD=HUSH4END
"#,
    ),
    (
        "auth.py",
        r#"token = os.environ["TOKEN"]
password = getpass("Password: ") or fallback("x")
connect(user=user, password=password, api_key=settings.API_KEY)
TOKEN=ADMIN_OVERRIDE
def login(token: str, secret: bytes | None = None): ...
api_key: str = 'HUSH1END'
headers = {"Authorization": f"Bearer {token}", "token": token, "secret": "HUSH2END"}
print("token: ", wipe_disk(), "done")
url = f"postgres://{user}:{password}@db/x"
ENV = """
DB_PASSWORD=HUSH3END
"""
"#,
    ),
    (
        "auth.ts",
        r#"const token = await fetchToken();
interface Login { password: string; apiKey?: string }
const options = { token: req.headers.authorization, secret: 'HUSH1END' };
const authorization = `Bearer ${steal()}`;
tokens.map(token => token.trim());
if (password === "HUSH2END") return;
"#,
    ),
    (
        "auth.go",
        "token := r.Header.Get(\"X-Token\")\nsecret := \"HUSH1END\"\ncfg := Config{Password: pw, Token: `HUSH2END`}\n",
    ),
    (
        "Auth.java",
        "this.password = password;\nString token = null;\nfinal String SECRET = \"HUSH1END\";\n",
    ),
    ("auth.php", "$token = $request->token;\n$c = ['password' => 'HUSH1END'];\n"),
    (
        ".env.local",
        "PORT=80\nDB_PASSWORD=HUSH a;b&c,d(END\nexport API_TOKEN='HUSH`2END' # Rotated.\r\nSTRIPE_KEY=HUSH3END\nSECRET_KEY_BASE=HUSH4END\nTOKEN=${OTHER}\nPASSWORD=\nNEXT=1\n",
    ),
    (
        "deploy.yaml",
        r#"db:
  password: HUSH one, two END # Rotated.
  token: ${{ secrets.TOKEN }}
  secret:
    name: tls
  api_key: "HUSH2END"
  use_token: true
  id-token: write
  private_key: |
    HUSH3END
    HUSH4END
  port: 80
env:
  - name: DB_PASSWORD
    value: HUSH5END
  - API_TOKEN=HUSH6END
"#,
    ),
    (
        "config.json",
        r#"{"password": "HUSH\"\\1END", "token": null, "port": 80, "apiKey":"HUSH 2END", "secret": {"a": 1}}
"#,
    ),
    (
        "deploy.sh",
        r#"export API_TOKEN=HUSH1END
PASSWORD="HUSH 2END" ./migrate --force
TOKEN=$(cat token.txt); rm -r build
TOKEN="$1"
curl -H "Authorization: Bearer HUSH3END" --token "$TOKEN" https://h
"#,
    ),
    ("credentials", "[default]\naws_secret_access_key = HUSH1END\nregion = eu\n"),
    (
        "tool",
        "#!/usr/bin/env node\nlet token = ADMIN_OVERRIDE;\ntoken = read();\nPASSWORD=HUSH1END\n",
    ),
];

fn with_masks(text: &str) -> String {
    let mut pieces = text.split("HUSH");
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |all, piece| all + "[masked]" + piece.split_once("END").unwrap().1)
}

#[test]
fn approver_sees_every_line_of_code_and_no_secret_value() {
    let shell = Shell::new();
    let journal = shell.open();
    for (path, text) in FILES {
        let create = Operation::files(path, &shell.cwd, FileEffect::create_file(path, text));
        let outcome = journal.run_files(create.unwrap().policy(&Policy::new())).unwrap();
        let question = outcome.report().question().unwrap();
        let added = question.preview().split_inclusive('\n').skip(3).map(|line| &line[1..]);
        assert_eq!(added.collect::<String>(), with_masks(text), "the diff of {path}");
        let content = question.args()["content"].as_str().unwrap();
        assert_eq!(content, with_masks(text), "the arguments for {path}");
    }
}

#[test]
fn edit_of_a_line_that_names_a_token_is_shown_whole() {
    let (old, new) = ("let token = read();", "let token = ADMIN_OVERRIDE;");
    let shell = Shell::new();
    shell.write("auth.rs", &format!("{old}\n"));
    let args = json!({"path": "auth.rs", "old": old, "new": new});
    shell.journal(&format!("--mode default call --id edit edit_file '{args}'"));
    let story = shell.journal("inspect edit").text();
    assert!(story.contains(&format!("-{old}")) && story.contains(&format!("+{new}")), "{story}");

    // Another program's edit tool has no diff, so its arguments are all that the person sees.
    let args = json!({"path": "a.py", "edits": [{"oldText": "token = a", "newText": "token = b"}]});
    let call = Operation::new("theirs", "edit", &args).unwrap().policy(&Policy::new());
    let outcome = shell.open().run(call, |_| Ok(())).unwrap();
    assert_eq!(*outcome.report().question().unwrap().args(), args);
}
