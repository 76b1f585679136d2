//! Numbers as binary files store them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    I8,
    U8,
    I16,
    U16,
    I24,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub number: Number,
    pub big_endian: bool,
}

impl Number {
    pub fn little_endian(self) -> Encoding {
        Encoding { number: self, big_endian: false }
    }

    pub fn big_endian(self) -> Encoding {
        Encoding { number: self, big_endian: true }
    }
}

impl Encoding {
    pub fn size(self) -> usize {
        match self.number {
            Number::I8 | Number::U8 => 1,
            Number::I16 | Number::U16 | Number::F16 => 2,
            Number::I24 => 3,
            Number::I32 | Number::U32 | Number::F32 => 4,
            Number::I64 | Number::U64 | Number::F64 => 8,
        }
    }

    /// Fills `out` with `convert` of the numbers that start `stride` bytes apart. `bytes` must hold them all.
    pub fn decode_into<T>(self, bytes: &[u8], stride: usize, out: &mut [T], convert: impl Fn(f64) -> T) {
        macro_rules! decode {
            ($read:expr) => {
                if self.big_endian {
                    gather(bytes, stride, out, |mut raw| {
                        raw.reverse();
                        convert($read(raw) as f64)
                    })
                } else {
                    gather(bytes, stride, out, |raw| convert($read(raw) as f64))
                }
            };
        }
        match self.number {
            Number::I8 => decode!(i8::from_le_bytes),
            Number::U8 => decode!(u8::from_le_bytes),
            Number::I16 => decode!(i16::from_le_bytes),
            Number::U16 => decode!(u16::from_le_bytes),
            Number::I24 => decode!(i24_from_le_bytes),
            Number::I32 => decode!(i32::from_le_bytes),
            Number::U32 => decode!(u32::from_le_bytes),
            Number::I64 => decode!(i64::from_le_bytes),
            Number::U64 => decode!(u64::from_le_bytes),
            Number::F16 => decode!(|raw| half::f16::from_le_bytes(raw).to_f32()),
            Number::F32 => decode!(f32::from_le_bytes),
            Number::F64 => decode!(f64::from_le_bytes),
        }
    }

    /// The numbers that lie end to end in `bytes`.
    pub fn decode(self, bytes: &[u8]) -> Vec<f64> {
        let mut values = vec![0.0; bytes.len() / self.size()];
        self.decode_into(bytes, self.size(), &mut values, |value| value);
        values
    }
}

fn i24_from_le_bytes([low, middle, high]: [u8; 3]) -> i32 {
    i32::from_le_bytes([0, low, middle, high]) >> 8
}

#[inline(always)]
fn gather<const N: usize, T>(bytes: &[u8], stride: usize, out: &mut [T], read: impl Fn([u8; N]) -> T) {
    let Some((last, rest)) = out.split_last_mut() else { return };
    let (body, tail) = bytes.split_at(rest.len() * stride);
    *last = read(*tail.first_chunk().expect("the bytes hold every number"));
    if stride == N {
        for (value, raw) in rest.iter_mut().zip(body.as_chunks().0) {
            *value = read(*raw);
        }
    } else {
        for (value, raw) in rest.iter_mut().zip(body.chunks_exact(stride)) {
            *value = read(*raw.first_chunk().expect("numbers do not overlap"));
        }
    }
}
