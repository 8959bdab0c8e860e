//! Videos that are Python's bytes or file objects.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyTuple};
use spirit_loader::{Content, InMemory, Input};

/// How long an exit waits for reads. In a forked child, the threads that began them are gone.
const LAST_READS: Duration = Duration::from_secs(3);

static EXITING: AtomicBool = AtomicBool::new(false);
static READS: AtomicUsize = AtomicUsize::new(0);

/// A `spirit.loader._content.FileObject`.
struct FileObject {
    object: Py<PyAny>,
    length: u64,
}

impl Content for FileObject {
    fn length(&self) -> io::Result<u64> {
        Ok(self.length)
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let read = |py: Python<'_>| {
            let bytes = self.object.call_method1(py, "read", (offset, buffer.len()));
            let bytes = bytes.and_then(|bytes| Ok(bytes.extract::<PyBackedBytes>(py)?));
            let bytes =
                bytes.map_err(|cause| io::Error::other(format!("cannot be read ({cause})")));
            io::Read::read_exact(&mut &*bytes?, buffer)
        };
        READS.fetch_add(1, SeqCst);
        let outcome = if EXITING.load(SeqCst) {
            Err(io::Error::other("cannot be read while Python exits"))
        } else {
            Python::attach(read)
        };
        READS.fetch_sub(1, SeqCst);
        outcome
    }

    /// Each read waits for the GIL, and perhaps for a network.
    fn least_read(&self) -> usize {
        1 << 17
    }
}

/// For `atexit`. Python ends a thread that wants the GIL after that, which Rust does not survive.
#[pyfunction]
pub fn stop_reading(py: Python<'_>) {
    EXITING.store(true, SeqCst);
    let started = Instant::now();
    py.detach(|| {
        while READS.load(SeqCst) > 0 && started.elapsed() < LAST_READS {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}

/// From bytes, a (name, bytes) pair, a path or a `FileObject`. The flag tells whether reading it calls Python.
pub fn input(given: &Bound<PyAny>) -> PyResult<(Input, bool)> {
    if let Ok(bytes) = given.cast::<PyBytes>() {
        let content = InMemory(PyBackedBytes::from(bytes.clone()));
        Ok((Input::content("<bytes>", content), false))
    } else if let Ok(named) = given.cast::<PyTuple>() {
        let (name, bytes): (PathBuf, PyBackedBytes) = named.extract()?;
        Ok((Input::content(name, InMemory(bytes)), false))
    } else if given.hasattr("read")? {
        let length = given.getattr("length")?.extract()?;
        let content = FileObject { object: given.clone().unbind(), length };
        Ok((Input::content(given.getattr("name")?.extract::<PathBuf>()?, content), true))
    } else {
        Ok((Input::file(given.extract::<PathBuf>()?), false))
    }
}
