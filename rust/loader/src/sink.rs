//! How a decoder hands over its frames without knowing where they go.

use crate::Result;

/// Writes one frame into the buffer that it is given.
pub(crate) type Fill<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;
/// Called once per wanted frame, in order. It chooses where the frame goes.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Fill) -> Result<()>;
