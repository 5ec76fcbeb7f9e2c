//! The recorder of an attempt's HTTP requests, as the Python transports use it.

use action_journal::{HttpProfile, HttpRecorder, HttpReply, HttpRequest, HttpSend};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::convert::{detached, raised};

type Headers = Vec<(String, String)>;

/// A status with its headers. The status is `None` if no answer came, and 0 if nothing was sent.
type Reply = (Option<u16>, Headers);

#[pyclass(frozen, module = "action_journal._native")]
pub(crate) struct Profile(pub(crate) HttpProfile);

#[pymethods]
impl Profile {
    #[new]
    fn new(json: &str) -> PyResult<Self> {
        HttpProfile::from_json(json).map(Self).map_err(|it| PyValueError::new_err(it.to_string()))
    }
}

#[pyclass(frozen, module = "action_journal._native")]
pub(crate) struct Recorder(pub(crate) HttpRecorder);

#[pymethods]
impl Recorder {
    fn begin(
        &self,
        is_attributed: bool,
        method: &str,
        url: &str,
        headers: Headers,
        body: Option<&[u8]>,
    ) -> PyResult<Option<Sending>> {
        let request = HttpRequest { method, url, headers: &headers, body };
        let send = match is_attributed {
            true => self.0.begin(&request).map_err(|error| raised(&error))?,
            false => self.0.begin_unattributed(&request),
        };
        Ok(send.map(Sending))
    }
}

#[pyclass(frozen, module = "action_journal._native")]
pub(crate) struct Sending(HttpSend);

#[pymethods]
impl Sending {
    #[getter]
    fn header(&self) -> Option<(&str, &str)> {
        self.0.header()
    }

    #[getter]
    fn body(&self) -> Option<&[u8]> {
        self.0.body()
    }

    #[getter]
    fn is_write(&self) -> bool {
        self.0.is_write()
    }

    fn commit(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.commit())
    }

    fn end(&self, earlier: Vec<Reply>, last: Reply) -> bool {
        self.0.end(&Vec::from_iter(earlier.into_iter().map(reply)), &reply(last))
    }

    fn lose_answer(&self) {
        self.0.lose_answer();
    }

    fn flush(&self, py: Python<'_>) {
        py.detach(|| self.0.recorder().flush());
    }
}

fn reply((status, headers): Reply) -> HttpReply {
    match status {
        None => HttpReply::Lost,
        Some(0) => HttpReply::NotSent,
        Some(status) => HttpReply::Answered(status, headers),
    }
}
