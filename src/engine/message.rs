//! An outcome's message. Quoting a result means masking it, so that waits until somebody reads it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use crate::model::{Hidden, Secrets, mask_stored};

/// The largest result that a message quotes.
const MAX_QUOTED_BYTES: usize = 2048;

#[derive(Clone)]
pub(super) struct Message {
    sentences: String,
    quote: Option<Box<Quote>>,
}

#[derive(Clone)]
struct Quote {
    result: Arc<Value>,
    hidden: Hidden,
    whole_message: OnceLock<String>,
}

impl Message {
    /// Adds a result, if it is short.
    pub(super) fn quoting(self, result: Option<&Arc<Value>>, hidden: &Hidden) -> Self {
        let quote = result.filter(|result| !result.is_null()).map(|result| {
            let (result, hidden) = (result.clone(), hidden.clone());
            Box::new(Quote { result, hidden, whole_message: OnceLock::new() })
        });
        Self { quote, ..self }
    }

    /// Masks `secrets` in the quote. That is done at once, so that they need not be kept.
    pub(super) fn mask(&mut self, secrets: &Secrets) {
        if let Some(quote) = self.quote.take_if(|_| secrets.is_any_known()) {
            self.sentences = quote.after(&self.sentences, |text| secrets.mask_text(&text));
        }
    }

    pub(super) fn as_str(&self) -> &str {
        let Some(quote) = &self.quote else { return &self.sentences };
        quote.whole_message.get_or_init(|| quote.after(&self.sentences, |text| text))
    }
}

impl Quote {
    fn after(&self, sentences: &str, mask: impl FnOnce(String) -> String) -> String {
        match mask_stored(&self.result, &self.hidden).to_string() {
            text if text.len() > MAX_QUOTED_BYTES => sentences.to_owned(),
            text => format!("{sentences} Result: {}", mask(text)),
        }
    }
}

impl From<String> for Message {
    fn from(sentences: String) -> Self {
        Self { sentences, quote: None }
    }
}

/// Shows the result only as it is masked.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
