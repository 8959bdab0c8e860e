//! Long calls without the GIL that Ctrl-C can still stop.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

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

/// As [`interruptible`], but on this thread, since starting one can take longer than a frame does.
/// The work must not call Python, whose code would get the signal in its place.
pub fn interruptible_in_place<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&Cancel) -> Result<T> + Send,
) -> PyResult<T> {
    let raised = Arc::new(OnceLock::new());
    let cancel = Cancel::polling({
        let (caller, raised) = (std::thread::current().id(), raised.clone());
        let last_check = Mutex::new(Instant::now());
        move || {
            if std::thread::current().id() == caller
                && let Ok(mut last_check) = last_check.try_lock()
                && last_check.elapsed() >= PATIENCE
            {
                if let Err(error) = Python::attach(|py| py.check_signals()) {
                    raised.get_or_init(|| error);
                }
                *last_check = Instant::now();
            }
            raised.get().is_some()
        }
    });
    let outcome = py.detach(|| work(&cancel));
    match raised.get() {
        Some(error) => Err(error.clone_ref(py)),
        None => outcome.map_err(raise),
    }
}
