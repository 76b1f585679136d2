//! One dataset of an HDF5 file, without the file in memory.
//!
//! The library wants a source that it can own and send, which a task's input is not. So each call into it runs on a
//! thread of its own, while the caller's thread fetches the bytes that it asks for. Only one of the two runs at a time.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::{Result, anyhow, bail, ensure};
use cohortex_task::{Bytes, suggestion};
use hdf5_pure::{DType, Datatype, DatatypeByteOrder, File, FormatError, Group, Source};

use super::{Fetch, only};
use crate::binary::{Encoding, Number};

const READ_AHEAD: u64 = 1 << 20;
/// Values for each byte of the file: the most that deflate shrinks bytes by.
const MOST_PER_BYTE: u64 = 1032;
/// How deep groups are searched for a dataset's name.
const DEPTH: usize = 4;
const MOST_GROUPS: usize = 1000;

/// A range that is wanted and where to send it; `None` when the call has ended.
type Request = Option<(Range<u64>, Sender<Bytes>)>;

struct Remote {
    size: u64,
    requests: Sender<Request>,
    /// The last bytes fetched, and where they start.
    window: Mutex<(u64, Bytes)>,
}

impl Source for Remote {
    fn len(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), FormatError> {
        let failed = || FormatError::Source("the file ends early".into());
        let end = offset.checked_add(buffer.len() as u64).filter(|&end| end <= self.size).ok_or_else(failed)?;
        let (start, bytes) = &mut *self.window.lock().map_err(|_| failed())?;
        if offset < *start || end > *start + bytes.len() as u64 {
            let (reply, answer) = channel();
            let range = offset..end.max(offset + READ_AHEAD).min(self.size);
            self.requests.send(Some((range, reply))).map_err(|_| failed())?;
            (*start, *bytes) = (offset, answer.recv().map_err(|_| failed())?);
        }
        buffer.copy_from_slice(&bytes[(offset - *start) as usize..][..buffer.len()]);
        Ok(())
    }
}

struct Server(Sender<Request>, Receiver<Request>);

impl Server {
    fn serve<T: Send>(&self, fetch: &Fetch, call: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        struct End(Sender<Request>);
        impl Drop for End {
            fn drop(&mut self) {
                self.0.send(None).ok();
            }
        }
        let end = End(self.0.clone());
        std::thread::scope(|scope| {
            let caller = scope.spawn(move || {
                let _end = end;
                call()
            });
            let mut fetched = Ok(());
            while let Ok(Some((range, reply))) = self.1.recv() {
                fetched = fetched.and(fetch(range).map(|bytes| drop(reply.send(bytes))));
            }
            let result = caller.join().map_err(|_| anyhow!("the HDF5 file is damaged"));
            fetched.and(result)?
        })
    }
}

pub(super) struct Dataset {
    dataset: hdf5_pure::Dataset,
    /// For the numbers that the library does not convert.
    raw: Option<Encoding>,
    server: Server,
}

impl Dataset {
    /// With its shape as stored.
    pub fn open(size: u64, fetch: &Fetch, variable: Option<&str>) -> Result<(Self, Vec<usize>)> {
        let (requests, received) = channel();
        let server = Server(requests.clone(), received);
        let (dataset, raw, shape) = server.serve(fetch, || {
            let file = File::from_source(Remote { size, requests, window: Mutex::default() })
                .map_err(|error| anyhow!("not a NIfTI, TSV, `.npy`, HDF5 or MAT file, or a damaged one ({error})"))?;
            let all = || names(&file.root(), DEPTH, &mut { MOST_GROUPS }).unwrap_or_default();
            let name = variable.map_or_else(|| only(all().into_iter()), |name| Ok(name.to_owned()))?;
            let dataset = file.dataset(&name).map_err(|error| match all() {
                all if all.contains(&name) => anyhow!(error).context(format!("`{name}` cannot be read")),
                all => anyhow!("there is no dataset `{name}`{}", suggestion(&name, all.iter().map(String::as_str))),
            })?;
            let raw = match dataset.dtype()? {
                DType::ObjectReference | DType::Compound(_) | DType::String | DType::VariableLengthString => {
                    bail!("`{name}` is not an array of real numbers")
                }
                // h5py stores booleans as an enumeration of one byte.
                DType::Enum(..) => Some(Number::U8.little_endian()),
                _ => half_precision(&dataset.datatype()?),
            };
            // Chunks that were never written take no room, so a shape can promise any size.
            let shape = dataset.shape()?;
            let count = shape.iter().fold(1, |count: u64, &length| count.saturating_mul(length.max(1)));
            ensure!(count / MOST_PER_BYTE <= size, "the file is too small for `{name}`, of shape {shape:?}");
            Ok((dataset, raw, shape.into_iter().map(|length| length as usize).collect()))
        })?;
        Ok((Self { dataset, raw, server }, shape))
    }

    pub fn read(&self, fetch: &Fetch, shape: &[usize], axis: usize, range: Range<usize>) -> Result<Vec<f32>> {
        let mut start = vec![0; shape.len()];
        let mut count: Vec<_> = shape.iter().map(|&length| length as u64).collect();
        (start[axis], count[axis]) = (range.start as u64, range.len() as u64);
        let (dataset, raw) = (&self.dataset, self.raw);
        let values: Vec<f32> = self.server.serve(fetch, || {
            let narrow = |values: Vec<f64>| values.into_iter().map(|value| value as f32).collect();
            let values = match raw {
                _ if count.contains(&0) => Ok(Vec::new()),
                Some(encoding) => dataset.read_raw_region(&start, &count).map(|bytes| narrow(encoding.decode(&bytes))),
                None => dataset.read_f32_region(&start, &count),
            };
            values.map_err(|error| {
                anyhow!("the array is damaged, or stored in a rare way ({error}); save it again with h5py's defaults")
            })
        })?;
        ensure!(values.len() as u64 == count.iter().product::<u64>(), "it is not an array of real numbers");
        Ok(values)
    }
}

fn half_precision(kind: &Datatype) -> Option<Encoding> {
    let Datatype::FloatingPoint(kind) = kind else { return None };
    let big_endian = kind.byte_order() == DatatypeByteOrder::BigEndian;
    (kind.size().get() == 2 && kind.layout().mantissa_size() == 10)
        .then_some(Encoding { number: Number::F16, big_endian })
}

/// Links can form loops, so only the first groups are searched.
fn names(group: &Group, depth: usize, groups_left: &mut usize) -> Result<Vec<String>> {
    let mut found = group.datasets()?;
    // MATLAB keeps its own records in groups such as `#refs#`.
    for name in group.groups()?.into_iter().filter(|name| depth > 0 && !name.starts_with('#')) {
        let Some(left) = groups_left.checked_sub(1) else { break };
        *groups_left = left;
        found.extend(
            names(&group.group(&name)?, depth - 1, groups_left)?.into_iter().map(|inner| format!("{name}/{inner}")),
        );
    }
    Ok(found)
}
