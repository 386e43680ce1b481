//! Selects the stored files that exceed the limits on age, count and size. This module does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::store::MAX_INCIDENT_COUNT;

/// The type of a file in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum StoredFileKind {
    Record,
    Recording,
    /// A record that a killed worker has not renamed.
    Temporary,
}

impl StoredFileKind {
    pub const ALL: [Self; 3] = [Self::Record, Self::Recording, Self::Temporary];

    pub fn get_suffix(self) -> &'static str {
        match self {
            Self::Record => ".json",
            Self::Recording => ".tar.zst",
            Self::Temporary => ".json.new",
        }
    }
}

/// A file in the store.
#[derive(Clone, Debug)]
pub(super) struct StoredFile {
    pub id: String,
    pub kind: StoredFileKind,
    /// The size, rounded up to whole blocks.
    pub bytes: u64,
    /// The modification time, which for a record is `Incident::last_seen_ms`. The limits can therefore apply to a
    /// record that cannot be parsed.
    pub modified_ms: i64,
}

/// The limits for the files of all incidents except `protected_id`.
pub(super) struct RetentionLimits<'a> {
    pub max_bytes: u64,
    pub min_end_ms: i64,
    /// The incident that is being saved, whose files the caller has subtracted from `max_bytes`.
    pub protected_id: Option<&'a str>,
}

/// Returns the files to remove. Above `max_bytes`, the recordings are removed before any record, the oldest first.
pub(super) fn select_evicted_files(files: &[StoredFile], limits: &RetentionLimits) -> Vec<StoredFile> {
    let candidates = files.iter().filter(|file| Some(&*file.id) != limits.protected_id);
    let mut records: Vec<_> = candidates.clone().filter(|file| file.kind == StoredFileKind::Record).collect();
    records.retain(|record| record.modified_ms >= limits.min_end_ms);
    records.sort_by_key(|record| std::cmp::Reverse((record.modified_ms, &record.id)));
    records.truncate(MAX_INCIDENT_COUNT - usize::from(limits.protected_id.is_some()));
    let recordings_by_id: BTreeMap<_, _> =
        candidates.clone().filter(|file| file.kind == StoredFileKind::Recording).map(|file| (&file.id, file)).collect();
    let recordings = records.iter().filter_map(|record| recordings_by_id.get(&record.id));

    let mut total_bytes = 0;
    let mut retained = BTreeSet::new();
    for file in records.iter().chain(recordings) {
        total_bytes += file.bytes;
        if total_bytes <= limits.max_bytes {
            retained.insert((&file.id, file.kind));
        }
    }
    candidates.filter(|file| !retained.contains(&(&file.id, file.kind))).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use StoredFileKind::{Record, Recording, Temporary};

    /// Returns a record of 1 byte and a recording of 10 bytes for each of the times `0..incident_count`.
    fn create_files(incident_count: usize) -> Vec<StoredFile> {
        let create_pair = |modified_ms: i64| {
            [(Record, 1), (Recording, 10)].map(|(kind, bytes)| StoredFile {
                id: modified_ms.to_string(),
                kind,
                bytes,
                modified_ms,
            })
        };
        (0..incident_count as i64).flat_map(create_pair).collect()
    }

    fn list_evicted_names(files: &[StoredFile], max_bytes: u64, min_end_ms: i64, protected_id: Option<&str>) -> String {
        let evicted = select_evicted_files(files, &RetentionLimits { max_bytes, min_end_ms, protected_id });
        Vec::from_iter(evicted.iter().map(|file| format!("{}{}", file.id, file.kind.get_suffix()))).join(" ")
    }

    #[test]
    fn size_limit_removes_oldest_recordings_before_records() {
        let files = create_files(3);
        assert_eq!(list_evicted_names(&files, 33, 0, None), "");
        assert_eq!(list_evicted_names(&files, 22, 0, None), "0.tar.zst 1.tar.zst");
        assert_eq!(list_evicted_names(&files, 2, 0, None), "0.json 0.tar.zst 1.tar.zst 2.tar.zst");
        assert_eq!(list_evicted_names(&files, 2, 0, Some("0")), "1.tar.zst 2.tar.zst");
    }

    #[test]
    fn age_and_count_limits_remove_oldest_incidents() {
        assert_eq!(list_evicted_names(&create_files(3), u64::MAX, 1, None), "0.json 0.tar.zst");
        let files = create_files(MAX_INCIDENT_COUNT);
        assert_eq!(list_evicted_names(&files, u64::MAX, 0, None), "");
        assert_eq!(list_evicted_names(&files, u64::MAX, 0, Some("new")), "0.json 0.tar.zst");
    }

    #[test]
    fn temporary_file_and_recording_without_record_are_removed() {
        let files = [Recording, Temporary].map(|kind| StoredFile { id: "a".into(), kind, bytes: 1, modified_ms: 0 });
        assert_eq!(list_evicted_names(&files, u64::MAX, 0, None), "a.tar.zst a.json.new");
    }
}
