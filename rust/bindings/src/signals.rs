//! Long calls without the GIL that Ctrl-C can still stop.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::prelude::*;
use spirit_loader::{Cancel, Error, Result};

use crate::errors::raise;

/// How often a waiting call lets Python handle signals.
pub const PATIENCE: Duration = Duration::from_millis(50);

/// Run `work` on another thread. If a signal handler raises, cancel it and pass that on.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&Cancel) -> Result<T> + Send,
) -> PyResult<T> {
    py.detach(|| {
        let cancel = &Cancel::default();
        let (alive, ended) = channel::<()>();
        std::thread::scope(|scope| {
            let worker = scope.spawn(move || {
                let _alive = alive;
                work(cancel)
            });
            while ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                Python::attach(|py| py.check_signals()).inspect_err(|_| cancel.cancel())?;
            }
            let panicked = |_| Err(Error::Panic("see standard error".into()));
            worker.join().unwrap_or_else(panicked).map_err(raise)
        })
    })
}
