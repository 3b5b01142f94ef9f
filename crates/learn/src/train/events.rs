//! TensorBoard's event files: records with masked checksums, each holding one protocol buffer.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use prost::Message;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    value: Option<f32>,
}

pub(super) struct EventLog(File);

impl EventLog {
    /// TensorBoard reads a directory's files in the order of their names.
    pub(super) fn create(directory: &Path) -> io::Result<EventLog> {
        let mut log = EventLog(File::create(
            directory.join(format!("events.out.tfevents.{:.6}.ebbtide", wall_time())),
        )?);
        log.write(Event {
            file_version: Some("brain.Event:2".into()),
            ..Event::default()
        })?;
        Ok(log)
    }

    pub(super) fn add(
        &mut self,
        step: u64,
        scalars: impl Iterator<Item = (String, f64)>,
    ) -> io::Result<()> {
        let values = scalars
            .map(|(tag, value)| Scalar {
                tag,
                value: Some(value as f32),
            })
            .collect();
        self.write(Event {
            step: step as i64,
            summary: Some(Summary { values }),
            ..Event::default()
        })
    }

    fn write(&mut self, event: Event) -> io::Result<()> {
        let data = Event {
            wall_time: wall_time(),
            ..event
        }
        .encode_to_vec();
        let length = (data.len() as u64).to_le_bytes();
        let masked = |bytes: &[u8]| {
            crc32c::crc32c(bytes)
                .rotate_right(15)
                .wrapping_add(0xa282_ead8)
                .to_le_bytes()
        };
        self.0
            .write_all(&[&length[..], &masked(&length), &data, &masked(&data)].concat())
    }
}

fn wall_time() -> f64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs_f64()
}
