//! Content-addressed blobs, and users' raw files, in a folder or on S3.

mod blobs;
mod error;
mod pieces;
mod raw;
mod s3;
mod tree;

pub use blobs::{Store, Stored};
pub use error::StoreError;
pub use pieces::{Cutter, PIECE, Piece, piece_range};
pub use raw::{DigestRaw, RawReader, area, stamp};
pub use tree::{Entry, Tree, join};
