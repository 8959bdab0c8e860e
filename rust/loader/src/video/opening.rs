//! Getting at a video's bytes.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::threads::lock;
use crate::{Content, Input, Result};

impl Input {
    pub(super) fn open(&self) -> Result<Arc<dyn Content>> {
        match &self.content {
            Some(slow) if slow.least_read() > 0 => {
                Ok(Arc::new(ReadAhead(slow.clone(), Mutex::default())))
            }
            Some(content) => Ok(content.clone()),
            None => Ok(Arc::new(File::open(&self.path).map_err(|cause| self.fault(cause))?)),
        }
    }

    /// The path, if it is one that exists outside this process.
    pub(super) fn on_disk(&self) -> Option<&Path> {
        self.content.is_none().then_some(&self.path)
    }
}

/// One reader's view of slow content, with the offset and bytes of its last read.
struct ReadAhead(Arc<dyn Content>, Mutex<(u64, Vec<u8>)>);

impl Content for ReadAhead {
    fn length(&self) -> io::Result<u64> {
        self.0.length()
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let (start, held) = &mut *lock(&self.1);
        let rest = offset.checked_sub(*start).and_then(|skipped| held.get(skipped as usize..));
        let (buffer, offset) = {
            let served = io::Read::read(&mut rest.unwrap_or_default(), buffer)?;
            (&mut buffer[served..], offset + served as u64)
        };
        if buffer.is_empty() {
            return Ok(());
        }
        let left = self.length()?.saturating_sub(offset);
        let mut more = vec![0; left.min(buffer.len().max(self.0.least_read()) as u64) as usize];
        self.0.fill(&mut more, offset)?;
        (*start, *held) = (offset, more);
        io::Read::read_exact(&mut &**held, buffer)
    }
}
