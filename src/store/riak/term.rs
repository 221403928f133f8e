//! The three shapes of Erlang term that rabl looks inside: vclocks, dots and strings.
//!
//! Every other term travels as the bytes that Riak wrote. A general decoder would allocate by
//! the lengths that it is told, and recurse as deep as it is led.

use bytes::BufMut;

use super::fields::{Malformed, Reader, put_field};
use crate::object::{Clock, ClockEntry, Name};

const VERSION: u8 = 131;
const SMALL_INTEGER: u8 = 97;
const INTEGER: u8 = 98;
const TUPLE: u8 = 104;
const NIL: u8 = 106;
const STRING: u8 = 107;
const LIST: u8 = 108;
const BINARY: u8 = 109;
const BIG_INTEGER: u8 = 110;

const NOT_A_CLOCK: &str = "its vclock is not a list of {Actor, {Counter, Time}} with binary actors";

pub fn decode_clock(bytes: &[u8]) -> Result<Clock, Malformed> {
    if bytes == [VERSION, NIL] {
        return Ok(Clock::default());
    }
    let mut reader = Reader(bytes);
    reader.expect(&[VERSION, LIST], NOT_A_CLOCK)?;
    let entries = (0..reader.u32()?).map(|_| read_entry(&mut reader));
    let entries = entries.collect::<Result<Vec<_>, _>>()?;
    reader.expect(&[NIL], NOT_A_CLOCK)?;
    Ok(entries.into())
}

pub fn put_clock(out: &mut Vec<u8>, clock: &Clock) {
    out.push(VERSION);
    if !clock.entries().is_empty() {
        out.push(LIST);
        out.put_u32(clock.entries().len() as u32);
        clock.entries().iter().for_each(|entry| put_entry(out, entry));
    }
    out.push(NIL);
}

pub fn decode_dot(bytes: &[u8]) -> Option<ClockEntry> {
    read_entry(&mut Reader(bytes.strip_prefix(&[VERSION])?)).ok()
}

pub fn put_dot(out: &mut Vec<u8>, dot: &ClockEntry) {
    out.push(VERSION);
    put_entry(out, dot);
}

pub fn decode_string(bytes: &[u8]) -> Option<&[u8]> {
    let (length, text) = bytes.strip_prefix(&[VERSION, STRING])?.split_first_chunk()?;
    (usize::from(u16::from_be_bytes(*length)) == text.len()).then_some(text)
}

pub fn put_string(out: &mut Vec<u8>, text: &[u8], length: u16) {
    out.extend([VERSION, STRING]);
    out.put_u16(length);
    out.put_slice(text);
}

fn read_entry(reader: &mut Reader) -> Result<ClockEntry, Malformed> {
    reader.expect(&[TUPLE, 2, BINARY], NOT_A_CLOCK)?;
    let actor = Name::new(reader.field()?);
    reader.expect(&[TUPLE, 2], NOT_A_CLOCK)?;
    Ok(ClockEntry { actor, counter: read_count(reader)?, timestamp: read_count(reader)? })
}

fn put_entry(out: &mut Vec<u8>, entry: &ClockEntry) {
    out.extend([TUPLE, 2, BINARY]);
    put_field(out, &entry.actor);
    out.extend([TUPLE, 2]);
    put_count(out, entry.counter);
    put_count(out, entry.timestamp);
}

fn read_count(reader: &mut Reader) -> Result<u64, Malformed> {
    let count = match reader.u8()? {
        SMALL_INTEGER => Some(reader.u8()?.into()),
        INTEGER => u64::try_from(i32::from_be_bytes(reader.array()?)).ok(),
        BIG_INTEGER => {
            let [length, negative] = reader.array()?;
            let digits = reader.take(length.into())?.iter().rev();
            (negative == 0 && length <= 8)
                .then(|| digits.fold(0, |sum, &digit| sum << 8 | u64::from(digit)))
        }
        _ => None,
    };
    count.ok_or(Malformed(NOT_A_CLOCK))
}

fn put_count(out: &mut Vec<u8>, count: u64) {
    if let Ok(small) = u8::try_from(count) {
        out.extend([SMALL_INTEGER, small]);
    } else if let Ok(medium) = i32::try_from(count) {
        out.push(INTEGER);
        out.put_i32(medium);
    } else {
        let length = count.ilog2() as usize / 8 + 1;
        out.extend([BIG_INTEGER, length as u8, 0]);
        out.put_uint_le(count, length);
    }
}
