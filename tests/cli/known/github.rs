use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::lacks;
use super::server::serve;
use crate::support::{Ran, Shell};

#[derive(Default)]
struct Github {
    /// Newest first.
    items: Vec<Value>,
    /// Whether the next creation is carried out before its connection is dropped.
    loses_next: Option<bool>,
}

impl Github {
    fn answer(&mut self, request: &Value) -> Option<Value> {
        let (query, input) = (request["query"].as_str().unwrap(), &request["variables"]["input"]);
        if query.contains("mutation") {
            let fault = self.loses_next.take();
            let (mut item, number) = (input.clone(), self.items.len() + 1);
            (item["number"], item["url"]) = (json!(number), json!(format!("/o/r/{number}")));
            if fault != Some(false) {
                self.items.insert(0, item);
            }
            return fault.is_none().then(|| json!({}));
        }
        let most = request["variables"]["limit"].as_u64().unwrap_or(0) as usize;
        let nodes = json!({ "nodes": &self.items[..most.min(self.items.len())] });
        Some(json!({ "repository": {
            "id": "R", "name": "r", "owner": { "login": "o" }, "hasIssuesEnabled": true,
            "viewerPermission": "WRITE", "defaultBranchRef": { "name": "main" },
            "issues": nodes, "pullRequests": nodes,
        }}))
    }
}

#[test]
fn creation_whose_reply_is_lost_is_settled_from_the_repository() {
    if lacks("gh") {
        return;
    }
    for (form, differing) in
        [("issue create -F body", "body"), ("pr create -B main -H topic -b Text", "baseRefName")]
    {
        let (shell, github) = (Shell::new(), Arc::new(Mutex::new(Github::default())));
        shell.write("body", "Text\n");
        let served = github.clone();
        let url = serve(move |request, _| {
            let data =
                served.lock().unwrap().answer(&serde_json::from_slice(&request.body).ok()?)?;
            Some(("200 OK", json!({ "data": data }).to_string().into()))
        });
        let run = |flags: &str| -> Ran {
            let mut command = shell.command(&format!("run {flags} -- gh {form} -R o/r -t Bug"));
            // Only for this host does gh speak plain HTTP, and every request goes to the proxy.
            command.envs([("GH_HOST", "github.localhost"), ("GH_TOKEN", "t")]);
            command.envs([("HTTP_PROXY", &url), ("HTTPS_PROXY", &url)]);
            command.env("GH_NO_UPDATE_NOTIFIER", "1").output().unwrap().into()
        };
        let count = || github.lock().unwrap().items.len();

        github.lock().unwrap().loses_next = Some(true);
        (0..2).for_each(|_| _ = run("--id a").exits(0));
        assert_eq!(count(), 1);

        // The first one has the same title, and must not pass for the second.
        github.lock().unwrap().loses_next = Some(false);
        run("--id b").exits(6).says("no such new");
        assert_eq!(count(), 1);

        // Nor must someone else's that is nearly the same.
        let mut other = github.lock().unwrap().items[0].clone();
        (other["number"], other[differing]) = (json!(2), json!("Text 2"));
        github.lock().unwrap().items.insert(0, other);
        run("--id b --settle 0").exits(6).says("may or may not");
        github.lock().unwrap().items.remove(0);

        run("--id b --settle 0").exits(0);
        assert_eq!(count(), 2);
    }
}
