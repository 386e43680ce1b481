//! Reads `/sys/block/NAME`, and yields the layer, identity and members of a block device.

use std::sync::Arc;

use super::transport::TransportReader;
use crate::source::ReadContext;
use crate::source::zfs::label::PoolLabels;

/// The attributes of a block device from `/sys/block/NAME`, read once per `SLOW_PERIOD_SECONDS`.
#[derive(Debug, Default)]
pub struct DiskAttributes {
    /// The position of the device in a storage stack.
    pub layer: DiskLayer,
    /// The value of `queue/rotational`, if the file exists.
    pub is_rotational: Option<bool>,
    /// The size in sectors of 512 bytes, if it is readable.
    pub sector_count: Option<u64>,
    /// The name, size and serial number, which distinguish this device from an earlier device with the same name.
    pub identity: Arc<str>,
    /// The names of the underlying devices, from the `slaves` directory in sysfs.
    pub members: Vec<String>,
    /// The name in `/dev/mapper` of a dm device.
    pub mapper_name: Option<String>,
    /// The path of the backing file of a loop device.
    pub backing_file: Option<String>,
    /// Whether this is a physical disk whose transport is known to be local rather than a network fabric.
    pub is_direct_attached: bool,
    /// The ZFS labels of the device and its partitions, from the udev database.
    pub pool_labels: PoolLabels,
}

/// The position of a block device in a storage stack. The variant names are the values of the `layer` label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum DiskLayer {
    /// A device that is not backed by another block device or by a file.
    #[default]
    Physical,
    /// A loop device, whose I/O is also counted on the device that stores its backing file.
    Loop,
    /// A dm, md or similar device, whose I/O is counted again on its members.
    Volume,
    /// A `ram` or `zram` device.
    Memory,
}

/// Reads the attributes of the device `name`. An unreadable attribute is empty, and so is `pool_labels`.
pub(super) fn read_attributes(
    context: &mut ReadContext,
    name: &str,
    transport_reader: &mut TransportReader,
) -> DiskAttributes {
    // Sysfs replaces the slash in a name such as `cciss/c0d0`.
    let directory = format!("sys/block/{}", name.replace('/', "!"));
    let members = context.list_directory_cached(format!("{directory}/slaves")).unwrap_or_default().to_vec();
    let layer = match name.trim_end_matches(|character: char| character.is_ascii_digit()) {
        "loop" => DiskLayer::Loop,
        "ram" | "zram" => DiskLayer::Memory,
        "dm-" | "md" | "zd" => DiskLayer::Volume,
        _ if !members.is_empty() => DiskLayer::Volume,
        _ => DiskLayer::Physical,
    };
    let is_direct_attached = layer == DiskLayer::Physical && transport_reader.is_direct_attached(context, name);
    let mut read_attribute = |file_name| context.read_value::<String>(&format!("{directory}/{file_name}"));
    let serial = if layer == DiskLayer::Loop {
        // `diskseq` increments each time a backing file is attached, so each attachment has a distinct `identity`.
        read_attribute("diskseq")
    } else {
        read_attribute("wwid").or_else(|| read_attribute("device/wwid"))
    };
    let size = read_attribute("size").unwrap_or_default();
    DiskAttributes {
        layer,
        sector_count: size.parse().ok(),
        members,
        is_direct_attached,
        pool_labels: PoolLabels::default(),
        backing_file: if layer == DiskLayer::Loop { read_attribute("loop/backing_file") } else { None },
        mapper_name: if name.starts_with("dm-") { read_attribute("dm/name") } else { None },
        is_rotational: read_attribute("queue/rotational").map(|flag| flag == "1"),
        identity: format!("{name} {size} {}", serial.unwrap_or_default()).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::ReadHints;
    use crate::source::test_support::create_root_fs;

    fn read_fixture_attributes(name: &str) -> DiskAttributes {
        let mut root_fs = create_root_fs(&[
            ("sys/block/bcache0/slaves/sda/dev", ""),
            ("sys/block/sda/size", "2048\n"),
            ("sys/block/sda/device/wwid", "naa.5000\n"),
            ("sys/block/loop0/size", "8\n"),
            ("sys/block/loop0/diskseq", "17\n"),
            ("sys/block/cciss!c0d0/queue/rotational", "1\n"),
        ]);
        let hints = ReadHints::default();
        read_attributes(&mut ReadContext::new(&mut root_fs, 0.0, &hints), name, &mut TransportReader::default())
    }

    #[test]
    fn layer_depends_on_name_and_members() {
        for (name, expected_layer) in [
            ("sda", DiskLayer::Physical),
            ("loop0", DiskLayer::Loop),
            ("zram0", DiskLayer::Memory),
            ("dm-12", DiskLayer::Volume),
            ("bcache0", DiskLayer::Volume),
        ] {
            assert_eq!(read_fixture_attributes(name).layer, expected_layer, "layer of block device {name}");
        }
    }

    #[test]
    fn identity_has_name_size_and_serial() {
        assert_eq!(&*read_fixture_attributes("sda").identity, "sda 2048 naa.5000");
        assert_eq!(&*read_fixture_attributes("loop0").identity, "loop0 8 17");
    }

    #[test]
    fn name_with_slash_is_escaped_in_sysfs_path() {
        assert_eq!(read_fixture_attributes("cciss/c0d0").is_rotational, Some(true));
    }
}
