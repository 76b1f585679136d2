//! The one written encoding of jobs and results: MessagePack with field names.
//!
//! A job is walked three times: for what it waits on, for its identity and for the worker. serde passes no
//! context down, so the walk in progress is a thread-local.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;

use anyhow::Result;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};

use crate::later::Dependency;
use crate::{Blob, Digest, Home};

#[derive(Clone, Copy, PartialEq)]
enum Walk {
    None,
    Dependencies,
    Identity,
    Wire,
    References,
}

thread_local! {
    static WALK: Cell<Walk> = const { Cell::new(Walk::None) };
    static DEPENDENCIES: RefCell<Vec<Rc<dyn Dependency>>> = const { RefCell::new(Vec::new()) };
    static BLOBS: RefCell<Vec<Blob>> = const { RefCell::new(Vec::new()) };
    static REFERENCES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Every walk writes to a vector, so that each type's serialiser is compiled once.
#[inline(never)]
fn walk<T: Serialize + ?Sized>(kind: Walk, value: &T) -> Vec<u8> {
    let (outer, mut bytes) = (WALK.replace(kind), Vec::with_capacity(512));
    let written = rmp_serde::encode::write_named(&mut bytes, value);
    WALK.set(outer);
    written.expect("jobs and results are plain data");
    bytes
}

pub(crate) fn dependencies<T: Serialize>(value: &T) -> Vec<Rc<dyn Dependency>> {
    walk(Walk::Dependencies, value);
    DEPENDENCIES.take()
}

/// Whether this walk only lists dependencies, in which case the value is not wanted.
pub(crate) fn note_dependency(dependency: impl FnOnce() -> Rc<dyn Dependency>) -> bool {
    let listing = WALK.get() == Walk::Dependencies;
    if listing {
        DEPENDENCIES.with_borrow_mut(|list| list.push(dependency()));
    }
    listing
}

pub(crate) fn note_blob(blob: &Blob) {
    if WALK.get() == Walk::Wire && !matches!(blob.home, Home::Inline(_)) {
        BLOBS.with_borrow_mut(|list| list.push(blob.clone()));
    }
}

/// The steps that a parameter struct's inputs refer to.
pub(crate) fn references<T: Serialize>(parameters: &T) -> Vec<String> {
    walk(Walk::References, parameters);
    REFERENCES.take()
}

pub(crate) fn note_reference(step: &str) {
    if WALK.get() == Walk::References {
        REFERENCES.with_borrow_mut(|list| list.push(step.to_owned()));
    }
}

/// The digest of a value without its [`Unkeyed`] parts.
pub fn identity<T: Serialize + ?Sized>(value: &T) -> Digest {
    Digest::of(&walk(Walk::Identity, value))
}

pub struct Encoded {
    pub bytes: Bytes,
    /// The handles in it whose content lies elsewhere.
    pub blobs: Vec<Blob>,
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Encoded {
    Encoded { bytes: walk(Walk::Wire, value).into_boxed_slice().into(), blobs: BLOBS.take() }
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(rmp_serde::from_slice(bytes)?)
}

/// A field that reaches the worker but stays out of the key. It must not be able to change the result.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Unkeyed<T>(pub T);

impl<T: Serialize> Serialize for Unkeyed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if WALK.get() == Walk::Identity { serializer.serialize_unit() } else { self.0.serialize(serializer) }
    }
}

impl<T> Deref for Unkeyed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::File;

    fn file(content: &'static str, shown: &str) -> File {
        File { blob: Blob::inline(content.into()), name: "a.tsv".into(), variable: None, shown: Unkeyed(shown.into()) }
    }

    #[test]
    fn identity_follows_content_and_ignores_place() {
        let mut moved = file("x", "elsewhere/a.tsv");
        moved.blob.home = Home::Store;
        assert_eq!(identity(&file("x", "a.tsv")), identity(&moved));
        assert_ne!(identity(&file("x", "a.tsv")), identity(&file("y", "a.tsv")));
        assert_eq!(decode::<File>(&encode(&moved).bytes).unwrap().to_string(), "elsewhere/a.tsv");
    }

    #[test]
    fn the_encoding_is_pinned() {
        #[derive(Serialize)]
        struct Fields {
            n: u32,
            x: f64,
        }
        let written = b"\x82\xa1n\x07\xa1x\xcb\x3f\xe0\0\0\0\0\0\0";
        assert_eq!(identity(&Fields { n: 7, x: 0.5 }), Digest::of(written));
    }
}
