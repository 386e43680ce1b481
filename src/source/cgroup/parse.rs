//! Parses the per-device files of the `io` (v2) and `blkio` (v1) controllers, as Linux 6.1 prints them in
//! `block/blk-throttle.c`, `block/blk-cgroup.c` and `block/blk-cgroup-rwstat.c`.

use crate::source::text::split_complete_lines;

/// One number in a per-device file.
#[derive(Debug, PartialEq)]
pub struct DeviceField<'a> {
    /// The number of the block device, as `MAJOR:MINOR`.
    pub device_number: &'a str,
    /// The name of the value, such as `riops` or `Read`. Empty in a v1 limit file, which has one value per device.
    pub key: &'a str,
    /// The limit or the counter value.
    pub value: u64,
}

/// Parses lines of the forms `8:0 riops=30 wiops=max` (v2), `8:0 Read 30` (v1 counters) and `8:0 30` (v1 limits).
/// Skips values that are not integers, such as `max`, and lines without a device number, such as `Total 30`.
pub fn parse_device_fields(text: &str) -> Vec<DeviceField<'_>> {
    let mut fields = Vec::new();
    for line in split_complete_lines(text) {
        let mut current_device = None;
        let mut previous_word = "";
        for word in line.split_ascii_whitespace() {
            // Some kernels omit the newline after a device without counters, so a line can have several devices.
            if is_device_number(word) {
                current_device = Some(word);
                previous_word = "";
                continue;
            }
            let (key, value) = word.split_once('=').unwrap_or((previous_word, word));
            if let (Some(device_number), Ok(value)) = (current_device, value.parse()) {
                fields.push(DeviceField { device_number, key, value });
            }
            previous_word = word;
        }
    }
    fields
}

fn is_device_number(word: &str) -> bool {
    word.split_once(':').is_some_and(|(major, minor)| major.parse::<u32>().is_ok() && minor.parse::<u32>().is_ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn format_fields(text: &str) -> Vec<String> {
        let fields = parse_device_fields(text);
        fields.iter().map(|field| format!("{} {}={}", field.device_number, field.key, field.value)).collect()
    }

    #[test]
    fn v2_fields_exclude_max_and_fractions() {
        assert_eq!(
            format_fields("254:16 rbps=max riops=30\n8:0 cost.vrate=1.5 wios=2\n"),
            ["254:16 riops=30", "8:0 wios=2"]
        );
    }

    #[test]
    fn v2_fields_belong_to_last_device_of_line() {
        assert_eq!(format_fields("7:7 \n7:6 8:0 rios=4\n"), ["8:0 rios=4"]);
    }

    #[test]
    fn v1_fields_exclude_grand_total() {
        assert_eq!(format_fields("8:0 Read 5\n8:16 100\nTotal 5\n"), ["8:0 Read=5", "8:16 =100"]);
    }

    proptest! {
        #![proptest_config(crate::util::create_proptest_config())]

        #[test]
        fn truncated_file_yields_prefix_of_fields(value: u64, length in 0..120usize) {
            let text = format!("8:0 rios={value} wios=17\n8:16 Read {value}\n8:32 {value}\n");
            let all_fields = parse_device_fields(&text);
            prop_assert_eq!(Vec::from_iter(all_fields.iter().map(|field| field.value)), [value, 17, value, value]);
            prop_assert!(all_fields.starts_with(&parse_device_fields(&text[..length.min(text.len())])));
        }
    }
}
