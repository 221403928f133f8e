//! Compression: a codec byte, then the bytes as they are, or their length and a zstd frame.

use std::cell::RefCell;

use bytes::Bytes;
use zstd::{
    bulk::{Compressor, Decompressor},
    zstd_safe::CParameter,
};

use super::{WireError, malformed};

/// The most that one message may decompress to.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;

const PLAIN: u8 = 0;
const ZSTD: u8 = 1;
const SAMPLES: usize = 4;
const SAMPLE_BYTES: usize = 2048;

thread_local! {
    // Setting up a context costs more than compressing a small parcel.
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(compressor().expect("the settings are valid"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// Level 1, with a table and a window that stay in the CPU's cache: a fifth faster, and 7% larger.
fn compressor() -> std::io::Result<Compressor<'static>> {
    let mut compressor = Compressor::new(1)?;
    compressor.set_parameter(CParameter::HashLog(12))?;
    compressor.set_parameter(CParameter::WindowLog(17))?;
    Ok(compressor)
}

pub fn compress(plain: &[u8]) -> Bytes {
    match looks_compressible(plain).then(|| shrink(plain)).flatten() {
        Some(frame) => [&[ZSTD][..], &(plain.len() as u32).to_be_bytes(), &frame].concat().into(),
        None => [&[PLAIN], plain].concat().into(),
    }
}

pub fn decompress(payload: &Bytes) -> Result<Bytes, WireError> {
    match payload[..] {
        [PLAIN, ..] => Ok(payload.slice(1..)),
        [ZSTD, a, b, c, d, ref frame @ ..] => {
            let claimed = u32::from_be_bytes([a, b, c, d]) as usize;
            if claimed > MAX_PAYLOAD_BYTES {
                return Err(WireError::TooLarge { claimed, limit: MAX_PAYLOAD_BYTES });
            }
            let mut plain = Vec::with_capacity(claimed);
            DECOMPRESSOR
                .with_borrow_mut(|zstd| zstd.decompress_to_buffer(frame, &mut plain))
                .map_err(malformed)?;
            if plain.len() == claimed {
                Ok(plain.into())
            } else {
                Err(malformed("its length is wrong"))
            }
        }
        _ => Err(malformed("its compression is unknown")),
    }
}

/// Tries a few spots first, so that images and ciphertext cost almost nothing.
fn looks_compressible(plain: &[u8]) -> bool {
    plain.len() < 4 * SAMPLES * SAMPLE_BYTES
        || plain
            .chunks_exact(plain.len() / SAMPLES)
            .any(|part| shrink(&part[..SAMPLE_BYTES]).is_some())
}

/// The zstd frame, if it saves a tenth.
fn shrink(plain: &[u8]) -> Option<Vec<u8>> {
    let frame = COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(plain)).ok()?;
    (frame.len() + size_of::<u32>() < plain.len() / 10 * 9).then_some(frame)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_shrinks_and_noise_travels_as_it_is() {
        let text = b"the same line again\n".repeat(5000);
        let mut noise = vec![0; text.len()];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        assert!(compress(&text).len() < text.len() / 10);
        assert_eq!(compress(&noise).len(), noise.len() + 1);
        for plain in [text, noise] {
            assert_eq!(decompress(&compress(&plain)).unwrap(), plain);
        }
    }

    #[test]
    fn a_payload_cannot_decompress_past_the_limit_or_its_claim() {
        let honest = compress(&vec![0; MAX_PAYLOAD_BYTES + 1]);
        assert!(matches!(decompress(&honest), Err(WireError::TooLarge { .. })));
        let mut lying = honest.to_vec();
        lying[1..5].copy_from_slice(&100_u32.to_be_bytes());
        assert!(matches!(decompress(&lying.into()), Err(WireError::Malformed(_))));
    }
}
