//! The keywords of `Journal.grant`.

use std::collections::HashMap;
use std::path::PathBuf;

use action_journal::Grant;
use pyo3::prelude::*;

use crate::convert::{duration, keyword};

pub(crate) fn from_keywords(session: String, terms: &Bound<'_, PyAny>) -> PyResult<Grant> {
    let text = |name| keyword::<Option<String>>(terms, name);
    let args: HashMap<String, String> = keyword(terms, "args")?;
    let path: Option<(PathBuf, String)> = keyword(terms, "path")?;
    let max_uses: Option<u32> = keyword(terms, "max_uses")?;
    let lasts: Option<f64> = keyword(terms, "lasts")?;

    let grant = text("tool")?.into_iter().fold(Grant::new(session), Grant::tool);
    let grant = text("user")?.into_iter().fold(grant, Grant::user);
    let grant = text("granted_by")?.into_iter().fold(grant, Grant::granted_by);
    let grant = args.into_iter().fold(grant, |grant, (at, glob)| grant.arg(at, glob));
    let grant = path.into_iter().fold(grant, |grant, (root, glob)| grant.path(root, glob));
    let grant = max_uses.into_iter().fold(grant, Grant::max_uses);
    Ok(lasts.map(duration).transpose()?.into_iter().fold(grant, Grant::lasts))
}
