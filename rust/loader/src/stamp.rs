//! Telling whether a recording's files have changed.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use crate::hash::hash;
use crate::{Cancel, Content, Error, Input, Result, series};

/// Content is hashed in pieces of this size.
const PIECE: u64 = 1 << 20;

/// Hash each file of a recording, or each frame of a folder, and combine the hashes.
fn over_files(inputs: &[Input], of_input: impl Fn(&Input) -> Result<u64>) -> Result<u64> {
    match inputs {
        [Input { path: folder, content: None }] if folder.is_dir() => {
            series::list(folder)?.frames.iter().try_fold(0, |state, (number, name)| {
                Ok(hash([state, *number as u64, of_input(&Input::file(folder.join(&**name)))?]))
            })
        }
        [input] => of_input(input),
        _ => inputs.iter().try_fold(0, |state, input| Ok(hash([state, of_input(input)?]))),
    }
}

/// Content that is no file has only its length.
fn over_metadata(inputs: &[Input], of_file: impl Fn(&Metadata) -> u64) -> Result<u64> {
    over_files(inputs, |input| {
        let found = match &input.content {
            Some(content) => content.length(),
            None => input.path.metadata().map(|about| of_file(&about)),
        };
        found.map_err(|cause| input.fault(cause))
    })
}

fn size_and_date(about: &Metadata) -> u64 {
    hash([about.len(), about.mtime() as u64, about.mtime_nsec() as u64])
}

/// A hash of the files' sizes and dates. If it has changed, so have they.
pub(crate) fn stamp(inputs: &[Input]) -> Result<u64> {
    over_metadata(inputs, size_and_date)
}

/// The stamp, with what no copy or archive can preserve. If it has not changed, nor have the files.
pub(crate) fn identity(inputs: &[Input]) -> Result<u64> {
    over_metadata(inputs, |about| {
        hash([size_and_date(about), about.ino(), about.ctime() as u64, about.ctime_nsec() as u64])
    })
}

/// A hash of every byte.
pub(crate) fn checksum(inputs: &[Input], cancel: &Cancel) -> Result<u64> {
    over_files(inputs, |input| {
        let fault = |cause| Error::file(&input.path, cause);
        let file;
        let content: &dyn Content = match &input.content {
            Some(content) => &**content,
            // What is no plain file, such as a pipe among a folder's frames, may never end.
            None if !input.path.is_file() => return Ok(0),
            None => {
                file = File::open(&input.path).map_err(fault)?;
                &file
            }
        };
        let length = content.length().map_err(fault)?;
        let mut buffer = vec![0; PIECE.min(length) as usize];
        (0..length).step_by(PIECE as usize).try_fold(length, |state, start| {
            cancel.check()?;
            let piece = &mut buffer[..PIECE.min(length - start) as usize];
            content.fill(piece, start).map_err(fault)?;
            Ok(hash([state, crc32fast::hash(piece).into()]))
        })
    })
}
