//! Reading and writing the length-prefixed fields that all of Riak's formats and ours are made of.

use bytes::{BufMut, Bytes};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

/// What is left to read.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(Malformed("it is cut short"))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    /// Bytes after their 32-bit length.
    pub fn field(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    pub fn expect(&mut self, bytes: &[u8], otherwise: &'static str) -> Result<(), Malformed> {
        self.0 = self.0.strip_prefix(bytes).ok_or(Malformed(otherwise))?;
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub fn split(bytes: &Bytes) -> Result<Vec<Bytes>, Malformed> {
    let (mut reader, mut fields) = (Reader(bytes), Vec::new());
    while !reader.is_empty() {
        fields.push(bytes.slice_ref(reader.field()?));
    }
    Ok(fields)
}

/// Writes whatever `fill` appends after its 32-bit length.
pub fn put_sized(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    out.put_u32(0);
    let start = out.len();
    fill(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

pub fn put_field(out: &mut Vec<u8>, field: &[u8]) {
    put_sized(out, |out| out.put_slice(field));
}
