//! The work: an effect that does nothing, with 200 bytes of arguments and a 100-byte result.

use serde::Serialize;

pub(crate) const TOOL: &str = "refund";
pub(super) const ARGS_BYTES: usize = 200;
pub(super) const RESULT_BYTES: usize = 100;

#[derive(Serialize)]
pub(crate) struct Args {
    order: String,
    cents: u32,
    currency: &'static str,
    pub(super) reason: &'static str,
}

pub(crate) fn new_id() -> String {
    nth_id(uuid::Uuid::now_v7().as_u128())
}

/// IDs that can be named again, but have no order that an index could profit from.
pub(super) fn nth_id(n: u128) -> String {
    format!("{TOOL}:{:.32}", blake3::hash(&n.to_le_bytes()).to_hex().as_str())
}

pub(crate) fn args(id: &str) -> Args {
    let reason = "The parcel arrived two weeks late with both corners crushed, and the customer has \
                  asked for the money back.";
    Args { order: id.to_owned(), cents: 5000, currency: "EUR", reason }
}

pub(crate) fn effect(id: &str) -> String {
    format!("The bank has accepted {id}, and it will settle within two days.")
}

/// Checks the sizes that the figures are stated for.
pub(super) fn check() {
    let id = new_id();
    let sizes = [serde_json::to_vec(&args(&id)), serde_json::to_vec(&effect(&id))];
    assert_eq!(sizes.map(|json| json.expect("it is JSON").len()), [ARGS_BYTES, RESULT_BYTES]);
}
