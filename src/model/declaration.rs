//! Tells apart tools that have the same name. Part of the lasting format.

use serde::{Deserialize, Serialize};

/// A hash of how a tool is declared. It is recorded with each call, so that recovery can find that
/// tool's reconciler, even in another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Declaration(#[serde(with = "hex")] [u8; 8]);

impl Declaration {
    /// An ID template such as `refund:{order}` is enough: tools with the same name and template
    /// name the same operations. Other templates, such as `refund:{$new}`, say nothing about whose
    /// call it is. For those, and for tools without a template, `details` count too.
    pub(crate) fn new(template: Option<&str>, details: &str) -> Self {
        let details = if template.is_some_and(|text| !text.contains('$')) { "" } else { details };
        let hash = blake3::hash(format!("{}\n{details}", template.unwrap_or_default()).as_bytes());
        Self(std::array::from_fn(|index| hash.as_bytes()[index]))
    }
}
