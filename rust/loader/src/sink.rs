//! How a decoder hands over its frames without knowing where they go.

use crate::Result;
use crate::framing::{Geometry, Window};

/// Writes one frame, or a window of it, into the buffer that it is given. It may be called again.
pub(crate) type Fill<'a> = &'a mut dyn FnMut(Option<Window>, &mut [u8]) -> Result<Geometry>;
/// Called once per wanted frame, in order. It chooses where the frame goes.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Fill) -> Result<()>;
