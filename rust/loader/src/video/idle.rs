//! The decoders that wait between reads: one bounded pool for the whole process.
//!
//! A read takes the session that suits it best and puts it back. A forked child starts with an
//! empty pool, since it has neither the decoders' threads nor file positions of its own.

use std::sync::Mutex;

use super::part::Part;
use super::reading::Session;

const MAX_SESSIONS: usize = 16;
/// The latest session stays even if it alone is larger.
const MAX_BYTES: usize = 400_000_000;
/// Beyond this many sessions that no video expects back, one is replaced instead of adding another.
const MAX_SPARE: usize = 4;
/// The lock is held for microseconds, but in a forked child its holder may not exist.
const LOCK_ATTEMPTS: usize = 100;

struct Pool {
    process: u32,
    /// The least recently used comes first.
    sessions: Vec<Session>,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { process: 0, sessions: Vec::new() });

/// `None` if the pool cannot be had, which costs only time. Callers drop the sessions that they
/// remove afterwards, because closing a decoder is slow.
fn with_sessions<T>(action: impl FnOnce(&mut Vec<Session>) -> T) -> Option<T> {
    let process = std::process::id();
    let attempt = |_| POOL.try_lock().inspect_err(|_| std::thread::yield_now()).ok();
    let mut pool = (0..LOCK_ATTEMPTS).find_map(attempt)?;
    if pool.process != process {
        // Dropping the parent's decoders would wait for their threads for ever.
        std::mem::forget(std::mem::take(&mut pool.sessions));
        pool.process = process;
    }
    Some(action(&mut pool.sessions))
}

/// The session that gets to the `wanted` packets with the least work.
pub(super) fn take(part: &Part, wanted: &[u32]) -> Session {
    let taken = with_sessions(|sessions| {
        let places = || 0..sessions.len();
        let spare = || places().filter(|&k| !sessions[k].is_expected_back);
        let place = places()
            .filter(|&k| sessions[k].can_continue(part, wanted))
            .max_by_key(|&k| sessions[k].progress())
            .or_else(|| spare().rfind(|&k| sessions[k].last_read(part)))
            .or_else(|| spare().rfind(|&k| sessions[k].has_decoder_for(part)))
            .or_else(|| spare().next().filter(|_| spare().count() >= MAX_SPARE))?;
        Some(sessions.remove(place))
    });
    taken.flatten().unwrap_or_default()
}

/// Keep a session for a later read, and close the oldest ones that exceed the bounds.
pub(super) fn put_back(session: Session) {
    let _closed = with_sessions(|sessions| {
        sessions.push(session);
        let mut closed = Vec::new();
        while sessions.len() > 1 && exceeds_bounds(sessions) {
            let earlier = &sessions[..sessions.len() - 1];
            let spare = earlier.iter().position(|session| !session.is_expected_back);
            closed.push(sessions.remove(spare.unwrap_or(0)));
        }
        closed
    });
}

fn exceeds_bounds(sessions: &[Session]) -> bool {
    sessions.len() > MAX_SESSIONS || sessions.iter().map(Session::bytes).sum::<usize>() > MAX_BYTES
}

/// A read of these packets begins. The file's sessions that can give none of them become spare.
pub(super) fn reserve_only_for(part: &Part, wanted: &[u32]) {
    with_sessions(|sessions| {
        for session in sessions.iter_mut().filter(|session| session.last_read(part)) {
            session.is_expected_back =
                wanted.iter().any(|&packet| session.can_continue(part, &[packet]));
        }
    });
}

impl Drop for Part {
    /// Let go of all that belongs to the file. Its decoders may serve the next one.
    fn drop(&mut self) {
        let own = with_sessions(|sessions| {
            sessions.extract_if(.., |session| session.last_read(self)).collect::<Vec<_>>()
        });
        own.into_iter().flatten().filter_map(Session::detached).for_each(put_back);
    }
}

#[cfg(test)]
pub(super) fn is_within_bounds() -> bool {
    let sessions = &crate::threads::lock(&POOL).sessions;
    sessions.len() <= MAX_SESSIONS
        && sessions.iter().map(Session::bytes).sum::<usize>() <= MAX_BYTES
}
