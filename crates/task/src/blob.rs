//! Handles to content. Only a handle's digest is part of a key, never where the bytes lie.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::encoding::{self, Unkeyed};

/// Content up to this size travels inside its handle, so it costs no file and no sync.
pub const INLINE_LIMIT: usize = 8 << 10;

/// A BLAKE3 digest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    /// The digest of a list of fields, each preceded by its length.
    pub fn of_fields(fields: &[&[u8]]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for field in fields {
            hasher.update(&(field.len() as u64).to_le_bytes()).update(field);
        }
        hasher.finalize().into()
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        blake3::Hash::from_hex(text).ok().map(Self::from)
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl TryFrom<&[u8]> for Digest {
    type Error = std::array::TryFromSliceError;

    fn try_from(bytes: &[u8]) -> Result<Self, Self::Error> {
        bytes.try_into().map(Self)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:.12}")
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_bytes(&self.0) }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct HexOrBytes;
        impl de::Visitor<'_> for HexOrBytes {
            type Value = Digest;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a digest of 32 bytes")
            }

            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Digest, E> {
                Digest::try_from(bytes).map_err(E::custom)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Digest, E> {
                Digest::from_hex(text).ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
            }
        }
        deserializer.deserialize_any(HexOrBytes)
    }
}

/// A user's file, read in place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RawFile {
    /// An absolute path or a URL.
    pub location: String,
    pub size: u64,
    /// Changes whenever the content may have: inode and change time, or the entity tag on S3.
    pub stamp: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Home {
    Inline(Bytes),
    Store,
    Raw(Arc<RawFile>),
}

/// Bytes known by their digest. A job gets them with [`Io::read`](crate::Io::read).
#[derive(Clone, Debug)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
    pub home: Home,
}

impl Blob {
    pub fn inline(bytes: Bytes) -> Self {
        Self { digest: Digest::of(&bytes), size: bytes.len() as u64, home: Home::Inline(bytes) }
    }
}

impl AsRef<Blob> for Blob {
    fn as_ref(&self) -> &Blob {
        self
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        encoding::note_blob(self);
        (self.digest, self.size, Unkeyed(&self.home)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer).map(|(digest, size, home)| Self { digest, size, home })
    }
}

/// An input of a job. It displays as the path that the user knows, for messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    pub blob: Blob,
    /// The base name, whose ending tells the format.
    pub name: String,
    /// What followed `#` in the study file.
    pub variable: Option<String>,
    pub shown: Unkeyed<String>,
}

impl File {
    /// Whether the name ends so, in any letter case.
    pub fn ends_with(&self, ending: &str) -> bool {
        self.name.to_ascii_lowercase().ends_with(ending)
    }
}

impl AsRef<Blob> for File {
    fn as_ref(&self) -> &Blob {
        &self.blob
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.shown)
    }
}
