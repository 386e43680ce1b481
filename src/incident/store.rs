//! Reads and writes the directory of stored incidents. Any call can block indefinitely, so only the worker uses it.
//!
//! Each incident has a record, `ID.json`, which is replaced atomically, and may have a recording, `ID.tar.zst`. Each
//! append ends the recording with an end-of-archive marker, which the next append overwrites.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, Timespec, Timestamps, fstatvfs, openat, statat, unlinkat, utimensat,
};
use rustix::io::Errno;
use serde::Serialize;

use super::protocol::{IncidentUpdate, StoreLimits, StoreOperation, StoreRequest, StoreResponse};
use super::retention::{RetentionLimits, StoredFile, StoredFileKind, select_evicted_files};
use super::{Incident, IncidentList};
use crate::recording::encode_end_of_archive;
use crate::util::format::{format_bytes, format_count};
use crate::util::format_version::parse_format_version;
use crate::workload::{read_text_file, write_text_file};

/// The format of the records that this release writes, which is also the newest format that it reads.
const FORMAT_VERSION: u64 = 1;
/// The maximum number of incidents, both in the store and in the daemon's memory.
pub const MAX_INCIDENT_COUNT: usize = 250;
/// The limit that replaces a larger `IncidentSettings::max_bytes` on a file system in memory.
const MAX_BYTES_IN_MEMORY: u64 = 8 << 20;
/// One recording may use the store's size limit divided by this value.
const MIN_RECORDING_COUNT: u64 = 4;
/// The unit to which file sizes are rounded up.
const BLOCK_BYTES: u64 = 4096;
/// A recording leaves the size of the file system divided by this value free, up to `MAX_RECORDING_RESERVE_BYTES`.
const RESERVE_DIVISOR: u64 = 20;
const MAX_RECORDING_RESERVE_BYTES: u64 = 1 << 30;
/// Replaces `MAX_RECORDING_RESERVE_BYTES` for a record, which is small and explains more than a recording.
const MAX_RECORD_RESERVE_BYTES: u64 = 1 << 20;
/// The number of free inodes below which the file system counts as full.
const MIN_FREE_INODE_COUNT: u64 = 16;

/// The content of a record file.
#[derive(Serialize)]
struct StoredRecord<'a> {
    format: u64,
    #[serde(flatten)]
    incident: &'a Incident,
}

/// The open directory of the stored incidents.
pub struct IncidentStore {
    /// A descriptor that is open for reading.
    pub directory: OwnedFd,
    /// The path of `directory`, from which `Incident::recording` is built.
    pub path: PathBuf,
    /// Whether `directory` is on a file system in memory.
    pub is_in_memory: bool,
}

/// The bytes that may be written without using the reserve of the file system.
struct FreeSpace {
    record_bytes: u64,
    recording_bytes: u64,
}

impl IncidentStore {
    /// Executes `request`.
    pub fn handle_request(&self, request: &StoreRequest) -> io::Result<StoreResponse> {
        let mut limits = request.limits;
        if self.is_in_memory {
            limits.max_bytes = limits.max_bytes.min(MAX_BYTES_IN_MEMORY);
        }
        match &request.operation {
            StoreOperation::Load => Ok(StoreResponse { list: self.load_incidents()?, ..StoreResponse::default() }),
            StoreOperation::Save(update) => self.save_incident(update, limits),
            StoreOperation::Prune => self.remove_evicted_files(self.list_files()?, limits, None),
        }
    }

    fn load_incidents(&self) -> io::Result<IncidentList> {
        let files = self.list_files()?;
        let recording_ids = collect_ids(&files, StoredFileKind::Recording);
        let mut incidents = Vec::new();
        let mut errors = Vec::new();
        for id in collect_ids(&files, StoredFileKind::Record) {
            let name = get_file_name(&id, StoredFileKind::Record);
            let text = read_text_file(&self.directory, &name).map_err(|error| format!("is unreadable: {error}"));
            match text.and_then(|text| text.as_deref().map(parse_record).transpose()) {
                Ok(Some(incident)) => {
                    let recording = recording_ids.contains(&id).then(|| self.get_recording_path(&id));
                    let recording_end_ms = incident.recording_end_ms.filter(|_| recording.is_some());
                    incidents.push(Arc::new(Incident { id, recording, recording_end_ms, ..incident }));
                }
                // A running daemon has removed the record since `list_files`.
                Ok(None) => {}
                Err(error) => errors.push(format!("{} {error}", self.path.join(name).display())),
            }
        }
        incidents.sort_by_key(|incident| std::cmp::Reverse(incident.start_ms));
        let store_error =
            errors.first().map(|error| format!("skipped {}; {error}", format_count(errors.len() as u64, "record")));
        Ok(IncidentList { incidents, store_error })
    }

    /// Makes space for `update`, and writes its record and as many of its chunks as the limits allow.
    fn save_incident(&self, update: &IncidentUpdate, limits: StoreLimits) -> io::Result<StoreResponse> {
        let id = &update.incident.id;
        let files = self.list_files()?;
        let find_own_bytes =
            |kind| files.iter().find(|file| file.id == *id && file.kind == kind).map_or(0, |file| file.bytes);
        let stored_recording_bytes = find_own_bytes(StoredFileKind::Recording);
        let old_record_bytes = find_own_bytes(StoredFileKind::Record);
        let free_space = self.measure_free_space()?;
        // The space for the recording depends on the size of the record, so this size assumes the longest end time.
        let mut incident =
            Incident { recording: None, recording_end_ms: Some(i64::MIN), ..Incident::clone(&update.incident) };
        let record_bytes = round_up_to_block(encode_record(&incident)?.len() as u64);
        if record_bytes > free_space.record_bytes {
            let message =
                format!("less than {} or too few inodes are free", format_bytes(MAX_RECORD_RESERVE_BYTES as f64));
            return Err(io::Error::new(io::ErrorKind::StorageFull, message));
        }

        let max_recording_bytes = if stored_recording_bytes < update.recording_offset {
            // The earlier part of the recording has been removed.
            0
        } else {
            let growth_bytes = free_space.recording_bytes.saturating_sub(record_bytes);
            (limits.max_bytes / MIN_RECORDING_COUNT).min(stored_recording_bytes.saturating_add(growth_bytes))
        };
        let (saved_chunk_count, bytes) = decode_chunks(update, max_recording_bytes)?;
        let recording_bytes = match saved_chunk_count {
            0 => stored_recording_bytes,
            _ => round_up_to_block(update.recording_offset + bytes.len() as u64),
        };
        // The old record exists until the new one is renamed.
        let max_bytes = limits.max_bytes.saturating_sub(recording_bytes + record_bytes + old_record_bytes);
        let mut response = self.remove_evicted_files(files, StoreLimits { max_bytes, ..limits }, Some(id))?;

        incident.recording_end_ms = update.incident.recording_end_ms.filter(|_| recording_bytes > 0);
        if let Some(last_chunk) = update.chunks[..saved_chunk_count].last() {
            self.write_recording(id, update.recording_offset, &bytes)?;
            incident.recording_end_ms = Some(last_chunk.end_ms);
            response.recording_ids.insert(id.clone());
        }
        self.write_record(&incident)?;
        response.record_ids.insert(id.clone());
        incident.recording = (recording_bytes > 0).then(|| self.get_recording_path(id));
        response.list.incidents.push(Arc::new(incident));
        Ok(StoreResponse { saved_chunk_count, ..response })
    }

    fn write_recording(&self, id: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let name = get_file_name(id, StoredFileKind::Recording);
        let file = File::from(openat(&self.directory, name, flags, Mode::RUSR | Mode::WUSR)?);
        // A write that is interrupted after this call leaves a truncated recording, which can be replayed.
        file.set_len(offset)?;
        file.write_all_at(bytes, offset)
    }

    fn write_record(&self, incident: &Incident) -> io::Result<()> {
        let name = get_file_name(&incident.id, StoredFileKind::Record);
        write_text_file(&self.directory, &name, &encode_record(incident)?, true)?;
        let end = Timespec { tv_sec: incident.last_seen_ms / 1000, tv_nsec: 0 };
        let times = Timestamps { last_access: end, last_modification: end };
        Ok(utimensat(&self.directory, &name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Removes those of `files` that exceed `limits`, and returns the ids of the others.
    fn remove_evicted_files(
        &self,
        mut files: Vec<StoredFile>,
        limits: StoreLimits,
        protected_id: Option<&str>,
    ) -> io::Result<StoreResponse> {
        let limits = RetentionLimits { max_bytes: limits.max_bytes, min_end_ms: limits.min_end_ms, protected_id };
        for evicted in select_evicted_files(&files, &limits) {
            match unlinkat(&self.directory, get_file_name(&evicted.id, evicted.kind), AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => files.retain(|file| file.kind != evicted.kind || file.id != evicted.id),
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(StoreResponse {
            record_ids: collect_ids(&files, StoredFileKind::Record),
            recording_ids: collect_ids(&files, StoredFileKind::Recording),
            ..StoreResponse::default()
        })
    }

    /// Returns the regular files whose names the store could have created. No other file is read or removed.
    fn list_files(&self) -> io::Result<Vec<StoredFile>> {
        let mut files = Vec::new();
        for entry in Dir::read_from(&self.directory)? {
            let entry = entry?;
            let Some((id, kind)) = entry.file_name().to_str().ok().and_then(parse_file_name) else { continue };
            let stat = match statat(&self.directory, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                result => result?,
            };
            if FileType::from_raw_mode(stat.st_mode).is_file() {
                let bytes = round_up_to_block(stat.st_size as u64);
                files.push(StoredFile { id: id.into(), kind, bytes, modified_ms: stat.st_mtime.saturating_mul(1000) });
            }
        }
        Ok(files)
    }

    fn measure_free_space(&self) -> io::Result<FreeSpace> {
        let stats = fstatvfs(&self.directory)?;
        // A file system without a limit, such as ramfs, reports a total of 0.
        let available_bytes = if stats.f_files > 0 && stats.f_favail < MIN_FREE_INODE_COUNT {
            0
        } else if stats.f_blocks == 0 {
            u64::MAX
        } else {
            stats.f_bavail.saturating_mul(stats.f_frsize)
        };
        let reserve_bytes = stats.f_blocks.saturating_mul(stats.f_frsize) / RESERVE_DIVISOR;
        Ok(FreeSpace {
            record_bytes: available_bytes.saturating_sub(reserve_bytes.min(MAX_RECORD_RESERVE_BYTES)),
            recording_bytes: available_bytes.saturating_sub(reserve_bytes.min(MAX_RECORDING_RESERVE_BYTES)),
        })
    }

    fn get_recording_path(&self, id: &str) -> String {
        self.path.join(get_file_name(id, StoredFileKind::Recording)).to_string_lossy().into_owned()
    }
}

/// Returns the number of leading chunks of `update` with which the recording stays within `max_recording_bytes`, and
/// the bytes of those chunks followed by the end-of-archive marker.
fn decode_chunks(update: &IncidentUpdate, max_recording_bytes: u64) -> io::Result<(usize, Vec<u8>)> {
    let end_of_archive = encode_end_of_archive()?;
    let mut bytes = Vec::new();
    let mut chunk_count = 0;
    for chunk in &update.chunks {
        let decoded = BASE64_STANDARD.decode(&chunk.base64).map_err(io::Error::other)?;
        let file_bytes = update.recording_offset + (bytes.len() + decoded.len() + end_of_archive.len()) as u64;
        if round_up_to_block(file_bytes) > max_recording_bytes {
            break;
        }
        bytes.extend(decoded);
        chunk_count += 1;
    }
    bytes.extend(end_of_archive);
    Ok((chunk_count, bytes))
}

fn encode_record(incident: &Incident) -> io::Result<String> {
    Ok(serde_json::to_string(&StoredRecord { format: FORMAT_VERSION, incident })?)
}

/// Parses a record. The caller prefixes the error message with the file name.
fn parse_record(json: &str) -> Result<Incident, String> {
    let describe_error = |error| format!("is corrupt: {error}");
    match parse_format_version(json.as_bytes()).map_err(describe_error)? {
        ..=FORMAT_VERSION => serde_json::from_str(json).map_err(describe_error),
        version => Err(format!("has format {version}, but this release supports only formats up to {FORMAT_VERSION}")),
    }
}

fn get_file_name(id: &str, kind: StoredFileKind) -> String {
    format!("{id}{}", kind.get_suffix())
}

/// Splits `name` into an id that starts with `YYYYMMDD-HHMMSS`, and the kind of file.
fn parse_file_name(name: &str) -> Option<(&str, StoredFileKind)> {
    let (id, suffix) = name.split_at(name.find('.')?);
    let kind = StoredFileKind::ALL.into_iter().find(|kind| kind.get_suffix() == suffix)?;
    let has_start_time = jiff::civil::DateTime::strptime("%Y%m%d-%H%M%S", id.get(.."YYYYMMDD-HHMMSS".len())?).is_ok();
    let has_valid_characters = id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'-' | b'_'));
    (has_start_time && has_valid_characters).then_some((id, kind))
}

fn collect_ids(files: &[StoredFile], kind: StoredFileKind) -> BTreeSet<String> {
    files.iter().filter(|file| file.kind == kind).map(|file| file.id.clone()).collect()
}

fn round_up_to_block(bytes: u64) -> u64 {
    bytes.next_multiple_of(BLOCK_BYTES)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::create_proptest_config;

    #[test]
    fn only_names_with_start_time_belong_to_store() {
        let expected = Some(("20270109-021004-target_full", StoredFileKind::Recording));
        assert_eq!(parse_file_name("20270109-021004-target_full.tar.zst"), expected);
        for name in ["notes.json", "20270109-021004.json.bak", "20270109-021004 copy.json", "20271309-021004.json"] {
            assert_eq!(parse_file_name(name), None, "file name {name:?}");
        }
    }

    #[test]
    fn newer_format_is_reported_before_other_fields_are_parsed() {
        assert!(parse_record(r#"{"format":2,"id":0}"#).unwrap_err().starts_with("has format 2, but"));
        assert!(parse_record(r#"{"format":1,"id":0}"#).unwrap_err().starts_with("is corrupt: "));
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn parsed_file_name_is_unchanged_by_formatting(name in "(20270109-0210)?\\PC{0,4}(\\.json|\\.tar\\.zst)?") {
            if let Some((id, kind)) = parse_file_name(&name) {
                prop_assert_eq!(get_file_name(id, kind), name.as_str());
            }
        }
    }
}
