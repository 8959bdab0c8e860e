//! Telling whether a recording's files have changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::hash::hash;
use crate::{Error, Input, Result, series};

/// Content is hashed in pieces of this size.
const PIECE: u64 = 1 << 20;

/// A hash of a file's length and time of modification.
fn of_file(path: &Path) -> Result<u64> {
    let about = path.metadata().map_err(|cause| Error::file(path, cause))?;
    Ok(hash([about.len(), about.mtime() as u64, about.mtime_nsec() as u64]))
}

/// The stamp of a file, of several, or of a folder's frames. Content has only its length.
pub(crate) fn stamp(inputs: &[Input]) -> Result<u64> {
    let of_input = |input: &Input| match &input.content {
        Some(content) => content.length().map_err(|cause| input.fault(cause)),
        None => of_file(&input.path),
    };
    match inputs {
        [Input { path: folder, content: None }] if folder.is_dir() => {
            series::list(folder)?.frames.iter().try_fold(0, |state, (number, name)| {
                Ok(hash([state, *number as u64, of_file(&folder.join(&**name))?]))
            })
        }
        [input] => of_input(input),
        _ => inputs.iter().try_fold(0, |state, input| Ok(hash([state, of_input(input)?]))),
    }
}

/// Add to a stamp every byte of the inputs that are content, which have no date to tell them apart.
pub(crate) fn with_content(mut stamp: u64, inputs: &[Input]) -> Result<u64> {
    for (input, content) in inputs.iter().filter_map(|input| Some((input, input.content.as_ref()?)))
    {
        let length = content.length().map_err(|cause| input.fault(cause))?;
        for start in (0..length).step_by(PIECE as usize) {
            let mut piece = vec![0; PIECE.min(length - start) as usize];
            content.fill(&mut piece, start).map_err(|cause| input.fault(cause))?;
            stamp = hash([stamp, crc32fast::hash(&piece).into()]);
        }
    }
    Ok(stamp)
}
