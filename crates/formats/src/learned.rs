//! What a scheduler has learned, as drivers store it: gzipped JSON with a version.

use std::io::Read;

use ebbtide_core::{Memory, UserId};
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use flate2::{Compression, Crc};
use serde::{Deserialize, Serialize};

use crate::Error;

const VERSION: u32 = 1;
/// Of the JSON. A month of a busy pool takes about 3 MB.
const MOST_BYTES: u64 = 1 << 30;

#[derive(Deserialize, Serialize)]
struct Stored<T> {
    version: u32,
    memory: T,
}

/// The bytes to store.
pub fn write_memory(memory: &Memory) -> Vec<u8> {
    let stored = Stored {
        version: VERSION,
        memory,
    };
    let json = serde_json::to_vec(&stored).expect("every key is text or a number");
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let written = std::io::Write::write_all(&mut encoder, &json).and_then(|()| encoder.finish());
    written.expect("writing to memory succeeds")
}

/// `place` says in an error where the bytes were stored.
pub fn read_memory(place: &str, bytes: &[u8]) -> Result<Memory, Error> {
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::in_file(
            place,
            format!("what the scheduler had learned is damaged: {cause}"),
        )
    };
    let mut json = Vec::new();
    let mut decoder = GzDecoder::new(bytes).take(MOST_BYTES);
    decoder
        .read_to_end(&mut json)
        .map_err(|error| damaged(&error))?;
    let stored: Stored<&serde_json::value::RawValue> =
        serde_json::from_slice(&json).map_err(|error| damaged(&error))?;
    if stored.version != VERSION {
        let version = stored.version;
        let cause = format!("this ebbtide reads version {VERSION} of its format, not {version}");
        return Err(Error::in_file(place, cause));
    }
    serde_json::from_str(stored.memory.get()).map_err(|error| damaged(&error))
}

/// For a driver that knows users by name. A stored memory has these ids, so they never change.
pub fn user_id(name: &str) -> UserId {
    let mut checksum = Crc::new();
    checksum.update(name.as_bytes());
    UserId(checksum.sum())
}
