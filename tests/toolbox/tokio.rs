//! The toolbox in async code.

use std::time::Duration;

use action_journal::{Answer, Approver, EffectError, ModelCall, Tool};
use serde_json::{Value, json};

use crate::support::{World, transfer};

#[tokio::test]
async fn async_tool_approver_and_question_share_one_thread() {
    let world = World::new();
    let path = world.root.join("effects");
    let tool = Tool::new_async("t", "", json!({"type": "object"}), move |_: Value, context| {
        let path = path.clone();
        async move {
            context.ask_async("really?").await.map_err(EffectError::not_applied)?;
            std::fs::File::create_new(path)?;
            Ok("made")
        }
    });
    let approver = Approver::new_async(|_| async {
        tokio::time::sleep(Duration::from_millis(1)).await;
        Some(Answer::approve())
    });
    let toolbox = world.toolbox("").approver(approver).register(tool.id("t")).unwrap();
    for _ in 0..2 {
        assert!(
            toolbox.call_async(ModelCall::new("t", "{}")).await.unwrap().text().ends_with("made")
        );
    }
    assert_eq!(world.story("t"), "intent asked authorized executing done replayed");
}

#[tokio::test]
async fn sync_tool_is_called_and_resumed_from_async_code() {
    let world = World::new();
    let toolbox = world.toolbox("");
    assert_eq!(
        toolbox.call_async(transfer(7)).await.unwrap().outcome().name(),
        "awaiting_approval"
    );
    world.journal().answer("transfer:a", Answer::approve()).unwrap();
    assert_eq!(toolbox.resume_async("transfer:a").await.unwrap().text(), "sent");
    assert_eq!(world.read("transfers"), "7\n");
}
