//! Undoes the gzip that a server adds, asked or not.
//!
//! The content decides, and not `Content-Encoding`. A bucket sends whatever label its object was stored with: none on a
//! compressed index, or `gzip` on a `.tgz` that is compressed only once.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

use crate::Error;

const GZIP: [u8; 2] = [0x1f, 0x8b];
const ZIP: [u8; 4] = *b"PK\x03\x04";

/// YAML or JSON as it arrives. A read fails beyond `limit` bytes of text.
pub fn text<'a>(mut input: impl Read + 'a, limit: u64) -> io::Result<impl Read + 'a> {
    let mut start = Vec::new();
    input.by_ref().take(GZIP.len() as u64).read_to_end(&mut start)?;
    let is_compressed = start == GZIP;
    let input = Cursor::new(start).chain(input);
    let inner: Box<dyn Read> = if is_compressed { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    Ok(Limited { inner, limit, count: 0 })
}

/// As [`text`], for a body that has been read.
pub fn plain(body: &[u8], limit: u64) -> Result<Vec<u8>, Error> {
    let mut plain = Vec::new();
    text(body, limit).and_then(|mut text| text.read_to_end(&mut plain)).map_err(|error| failure(&error))?;
    Ok(plain)
}

/// An archive as it was packed, if it has been compressed once more for the way.
pub fn without_second_gzip(bytes: Vec<u8>, limit: u64) -> Result<Vec<u8>, Error> {
    let mut inner = Limited { inner: MultiGzDecoder::new(bytes.as_slice()), limit, count: 0 };
    let mut start = [0; 4];
    if inner.read_exact(&mut start).is_err() || !(start.starts_with(&GZIP) || start == ZIP) {
        drop(inner);
        return Ok(bytes);
    }
    let mut archive = start.to_vec();
    inner.read_to_end(&mut archive).map_err(|error| failure(&error))?;
    Ok(archive)
}

/// Why a read failed: the transfer, or else the compressed data.
pub fn failure(error: &io::Error) -> Error {
    Error::inside(error).unwrap_or(Error::BadCompression)
}

struct Limited<R> {
    inner: R,
    limit: u64,
    count: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.count += count as u64;
        if self.count > self.limit {
            return Err(io::Error::other(Error::TooLarge { bytes: self.limit }));
        }
        Ok(count)
    }
}
