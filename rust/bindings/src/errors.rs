//! The crate's errors as Python's.

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use spirit_loader::Error;

pyo3::create_exception!(
    spirit.loader,
    LoaderError,
    PyException,
    "A file or frame cannot be read. `path` is the file, `frame` the frame's number or None, and \
     `source` the index of the file among a `ClipLoader`'s sources or None."
);

pub fn raise(error: Error) -> PyErr {
    if let Error::Invalid(message) = error {
        return PyValueError::new_err(message);
    }
    let source = if let Error::Source { index, .. } = error { Some(index) } else { None };
    let error = error.without_source();
    let frame = match error {
        Error::Frame { number, .. } | Error::Sample { number, .. } => Some(number),
        _ => None,
    };
    Python::attach(|py| {
        let raised = LoaderError::new_err(error.to_string());
        let value = raised.value(py);
        let described = (value.setattr("path", error.path()))
            .and(value.setattr("frame", frame))
            .and(value.setattr("source", source));
        described.err().unwrap_or(raised)
    })
}
