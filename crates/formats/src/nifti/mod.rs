//! NIfTI-1, NIfTI-2 and Analyze images: one file or a `.hdr` and `.img` pair, gzipped or not, in either byte order.
//!
//! Values come in the file's own order, with a [`Grid`] that says where they lie. Whenever a header leaves left and
//! right in doubt, reading either fails or calls `warn`.

mod header;
mod orientation;
#[cfg(test)]
mod tests;
mod write;

use std::io::{self, BufRead, Read};

use anyhow::{Error, Result, anyhow, ensure};
use flate2::bufread::MultiGzDecoder;

use crate::grid::Grid;
pub use header::Header;
use header::Storage;
pub use write::{Voxel, write, write_series};

/// The most that a byte of a gzip stream can inflate to.
const GREATEST_INFLATION: f64 = 1032.0;

/// An image in memory.
#[derive(Clone, Debug)]
pub struct Image {
    pub header: Header,
    /// Volume after volume.
    pub values: Vec<f32>,
}

/// Reads an image a volume at a time. Opening one reads its first volume, so its grid is safe to size buffers by.
pub struct Reader<'a> {
    header: Header,
    storage: Storage,
    data: Stream<'a>,
    /// The next volume.
    stored: Vec<u8>,
    done: usize,
}

struct Stream<'a> {
    bytes: Box<dyn Read + 'a>,
    is_gzip: bool,
}

impl<'a> Reader<'a> {
    /// A `.nii` or `.nii.gz`.
    pub fn open(file: impl BufRead + 'a, warn: impl FnMut(String)) -> Result<Self> {
        let mut data = inflated(file)?;
        let (header, storage) = header::read(&mut data.bytes, warn)?;
        ensure!(storage.header_bytes > 0, "it is only a header; name it `.hdr`, and put its `.img` beside it");
        Self::at_data(header, storage, data)
    }

    /// A `.hdr` and its `.img`.
    pub fn open_pair(header: impl BufRead, image: impl BufRead + 'a, warn: impl FnMut(String)) -> Result<Self> {
        let (header, storage) = header::read(&mut inflated(header)?.bytes, warn)?;
        ensure!(storage.header_bytes == 0, "its header says that it is a `.nii` file, not one of a pair");
        Self::at_data(header, storage, inflated(image)?)
    }

    fn at_data(header: Header, storage: Storage, mut data: Stream<'a>) -> Result<Self> {
        let mut before = data.bytes.by_ref().take(storage.offset - storage.header_bytes);
        io::copy(&mut before, &mut io::sink()).map_err(unreadable)?;
        let mut reader = Self { header, storage, data, stored: Vec::new(), done: 0 };
        reader.read_ahead()?;
        Ok(reader)
    }

    fn read_ahead(&mut self) -> Result<()> {
        // The buffer grows with the data that are there, not with what a header claims.
        let (size, volumes) = (self.header.grid.voxels() * self.storage.encoding.size(), self.header.volumes);
        self.stored.clear();
        self.data.bytes.by_ref().take(size as u64).read_to_end(&mut self.stored).map_err(unreadable)?;
        ensure!(self.stored.len() == size, "truncated in volume {} of {volumes}; copy it again", self.done + 1);
        if self.done + 1 == volumes {
            // Only the end of a gzip stream has its checksum.
            io::copy(&mut self.data.bytes, &mut io::sink()).map_err(unreadable)?;
        }
        Ok(())
    }

    /// Refuses a header that claims more volumes than a file of `size` bytes can hold.
    pub fn require_size(&self, size: u64) -> Result<()> {
        let (room, volumes) =
            (size as f64 * if self.data.is_gzip { GREATEST_INFLATION } else { 1.0 }, self.header.volumes);
        let claimed = self.storage.offset as f64 + volumes as f64 * self.stored.len() as f64;
        ensure!(claimed <= room, "truncated: {size} bytes cannot hold its {volumes} volumes; copy it again");
        Ok(())
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn grid(&self) -> &Grid {
        &self.header.grid
    }

    /// Appends the next volume to `values`, scaled. False once there is none.
    pub fn next_volume(&mut self, values: &mut Vec<f32>) -> Result<bool> {
        if self.done == self.header.volumes {
            return Ok(false);
        }
        self.storage.decode(&self.stored, values);
        self.done += 1;
        if self.done < self.header.volumes {
            self.read_ahead()?;
        }
        Ok(true)
    }

    /// All the volumes that are left.
    pub fn read_all(mut self) -> Result<Image> {
        let mut values = Vec::new();
        while self.next_volume(&mut values)? {}
        Ok(Image { header: self.header, values })
    }

    /// A map or mask.
    pub fn read_single(self) -> Result<Image> {
        ensure!(self.header.volumes == 1, "it has {} volumes, but one is needed here", self.header.volumes);
        self.read_all()
    }
}

fn inflated<'a>(mut file: impl BufRead + 'a) -> Result<Stream<'a>> {
    let is_gzip = file.fill_buf().map_err(unreadable)?.starts_with(&[0x1f, 0x8b, 0x08]);
    Ok(Stream { bytes: if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) }, is_gzip })
}

fn unreadable(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => anyhow!("truncated; copy it again"),
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => anyhow!("damaged ({error}); copy it again"),
        _ => error.into(),
    }
}
