//! The native part of the Python package. Structured values cross as JSON text.
//!
//! The GIL is released around everything that can touch the disk or wait for a lock.
//!
//! PyO3 sets some things up at their first use, under a lock that a fork in another thread leaves held
//! in the child. So nothing here uses `intern!` or derives `FromPyObject` for named fields, and the
//! conversions that need setting up are used once at import.

mod built_in;
mod call;
mod convert;
mod doorbell;
mod grant;
mod handle;
mod hooks;
mod http;
mod logging;
mod plain;
mod queries;
mod recovery;
mod span;
mod terms;
mod tool;
mod undo;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::call::Call;
    #[pymodule_export]
    use crate::doorbell::Doorbell;
    #[pymodule_export]
    use crate::handle::Handle;
    #[pymodule_export]
    use crate::hooks::Inquiry;
    #[pymodule_export]
    use crate::http::{Profile, Recorder, Sending};
    #[pymodule_export]
    use crate::plain::plain_json;
    #[pymodule_export]
    use crate::recovery::Recovery;
    #[pymodule_export]
    use crate::span::Span;
    #[pymodule_export]
    use crate::terms::Policy;
    #[pymodule_export]
    use crate::tool::{Repeats, Tool};
    #[pymodule_export]
    use crate::undo::Undoing;

    #[pymodule_init]
    fn set_up(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::convert::use_each_once(module.py())
    }

    #[pyfunction]
    fn replay_text(result: &str) -> String {
        action_journal::Report::replay_text(result)
    }

    #[pyfunction]
    fn run_command_line(py: Python<'_>, args: Vec<OsString>) -> u8 {
        py.detach(|| action_journal::run_command_line(args))
    }
}
