//! Parses and encodes the stripe layouts in the `lustre.lov` extended attribute.
//!
//! The structures are those of Lustre's `lustre_user.h`, in the byte order of the host.

/// The name of the extended attribute that holds a layout.
pub const XATTR_NAME: &str = "lustre.lov";
/// The maximum size of an extended attribute in Linux.
pub const MAX_XATTR_BYTES: usize = 65_536;

/// The magic number of a plain layout (`lov_user_md_v1`).
const MAGIC_V1: u32 = 0x0BD1_0BD0;
/// The magic number of a plain layout with a pool name (`lov_user_md_v3`).
const MAGIC_V3: u32 = 0x0BD3_0BD0;
/// The magic number of a directory layout that lists its OSTs, as set by `lfs setstripe -o`.
const MAGIC_SPECIFIC: u32 = 0x0BD5_0BD0;
/// The magic number of a composite layout (`lov_comp_md_v1`).
const MAGIC_COMPOSITE: u32 = 0x0BD6_0BD0;
/// The magic number of a composite layout with extension components, as stored on the MDT.
const MAGIC_SELF_EXTENDING: u32 = 0x0BD8_0BD0;
const EXTENSION_FLAG: u32 = 0x40;
const PARITY_FLAG: u32 = 0x80;
const PATTERN_RAID0: u32 = 0x1;
const PATTERN_MDT: u32 = 0x100;

// Offsets and sizes in `lov_user_md_v1` and `lov_user_md_v3`.
const PATTERN_OFFSET: usize = 4;
const STRIPE_SIZE_OFFSET: usize = 24;
const STRIPE_COUNT_OFFSET: usize = 28;
const V1_HEADER_BYTES: usize = 32;
const V3_HEADER_BYTES: usize = 48;
// Offsets and sizes in `lov_user_ost_data_v1`.
const OST_INDEX_OFFSET: usize = 20;
const OBJECT_BYTES: usize = 24;
// Offsets and sizes in `lov_comp_md_v1` and `lov_comp_md_entry_v1`.
const ENTRY_COUNT_OFFSET: usize = 14;
const COMPOSITE_HEADER_BYTES: usize = 32;
const ENTRY_FLAGS_OFFSET: usize = 4;
const ENTRY_BLOB_START_OFFSET: usize = 24;
const ENTRY_BLOB_SIZE_OFFSET: usize = 28;
const ENTRY_BYTES: usize = 48;

/// The striping of one extent of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LayoutComponent {
    /// The stripe size in bytes.
    pub stripe_bytes: u32,
    /// The number of stripes. -1 means all OSTs, and 0 means the default of the file system.
    pub stripe_count: i16,
    /// Whether the data is stored on the MDT (Data-on-MDT).
    pub is_on_mdt: bool,
    /// False for a parity component, and for an extension component, whose `stripe_bytes` is the extension size.
    pub has_file_data: bool,
    /// The OST index of each stripe. Empty for a directory, and for a component that has not been instantiated.
    pub ost_indices: Vec<u32>,
}

fn read_array<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn read_u32(bytes: &[u8], offset: usize) -> Option<u32> {
    read_array(bytes, offset).map(u32::from_ne_bytes)
}

/// Returns whether `layout` starts with the magic number of a composite layout.
pub fn is_composite(layout: &[u8]) -> bool {
    matches!(read_u32(layout, 0), Some(MAGIC_COMPOSITE | MAGIC_SELF_EXTENDING))
}

/// Returns the components of `layout`, or `None` if it is truncated or has an unknown magic number.
/// A plain layout has one component.
pub fn parse_layout(layout: &[u8]) -> Option<Vec<LayoutComponent>> {
    if !is_composite(layout) {
        return Some(vec![parse_plain_layout(layout)?]);
    }
    let entry_count = usize::from(u16::from_ne_bytes(read_array(layout, ENTRY_COUNT_OFFSET)?));
    (0..entry_count).map(|entry_index| parse_composite_entry(layout, entry_index)).collect()
}

fn parse_composite_entry(layout: &[u8], entry_index: usize) -> Option<LayoutComponent> {
    let entry = layout.get(COMPOSITE_HEADER_BYTES + ENTRY_BYTES * entry_index..)?;
    let blob_start = read_u32(entry, ENTRY_BLOB_START_OFFSET)? as usize;
    let blob_size = read_u32(entry, ENTRY_BLOB_SIZE_OFFSET)? as usize;
    let has_file_data = read_u32(entry, ENTRY_FLAGS_OFFSET)? & (EXTENSION_FLAG | PARITY_FLAG) == 0;
    Some(LayoutComponent { has_file_data, ..parse_plain_layout(layout.get(blob_start..)?.get(..blob_size)?)? })
}

fn parse_plain_layout(layout: &[u8]) -> Option<LayoutComponent> {
    let header_bytes = match read_u32(layout, 0)? {
        MAGIC_V1 => V1_HEADER_BYTES,
        MAGIC_V3 | MAGIC_SPECIFIC => V3_HEADER_BYTES,
        _ => return None,
    };
    let stripe_count = i16::from_ne_bytes(read_array(layout, STRIPE_COUNT_OFFSET)?);
    // `ost_indices` is parsed from the object entries, because `getxattr` returns `lmm_layout_gen` in the
    // `lmm_stripe_offset` field.
    let (objects, _) = layout.get(header_bytes..)?.as_chunks::<OBJECT_BYTES>();
    let stripe_objects = objects.iter().take(stripe_count.max(0) as usize);
    Some(LayoutComponent {
        stripe_bytes: read_u32(layout, STRIPE_SIZE_OFFSET)?,
        stripe_count,
        is_on_mdt: read_u32(layout, PATTERN_OFFSET)? & PATTERN_MDT != 0,
        has_file_data: true,
        ost_indices: stripe_objects.filter_map(|object| read_u32(object, OST_INDEX_OFFSET)).collect(),
    })
}

/// Encodes a `lov_user_md_v3` that requests a single stripe of 1 MiB on the OST `ost_index`.
pub fn encode_single_ost_layout(ost_index: u16) -> Vec<u8> {
    // Without a pool name the directory's default pool applies, and Lustre up to 2.15.4 rejects an OST outside that
    // pool. Lustre 2.15 reserves this name for "no pool", and older releases ignore a pool that does not exist.
    const POOL_NAME: &[u8; 16] = b"ignore\0\0\0\0\0\0\0\0\0\0";
    const OBJECT_ID: [u8; 16] = [0; 16];
    const STRIPE_BYTES: u32 = 1 << 20;
    const STRIPE_COUNT: u16 = 1;
    [
        &MAGIC_V3.to_ne_bytes()[..],
        &PATTERN_RAID0.to_ne_bytes(),
        &OBJECT_ID,
        &STRIPE_BYTES.to_ne_bytes(),
        &STRIPE_COUNT.to_ne_bytes(),
        &ost_index.to_ne_bytes(),
        POOL_NAME,
    ]
    .concat()
}

/// Returns whether the file with `layout` has all its data on the OST `ost_index`.
pub fn is_only_on_ost(layout: &[u8], ost_index: u16) -> bool {
    match parse_layout(layout).as_deref() {
        Some([component]) => !component.is_on_mdt && component.ost_indices == [u32::from(ost_index)],
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::create_proptest_config;

    /// Encodes a `lov_user_md_v1` with 4 MiB stripes, one on each of `ost_indices`.
    fn encode_plain_layout(pattern: u32, ost_indices: &[u32]) -> Vec<u8> {
        let mut layout = [0x0BD1_0BD0, pattern, 0, 0, 0, 0, 4 << 20].map(u32::to_ne_bytes).concat();
        layout.extend([ost_indices.len() as u16, 0].map(u16::to_ne_bytes).concat());
        for &ost_index in ost_indices {
            layout.extend([0, 0, 0, 0, 0, ost_index].map(u32::to_ne_bytes).concat());
        }
        layout
    }

    /// Encodes a `lov_comp_md_v1` with one entry, which has `flags` and the plain layout `blob`.
    fn encode_composite_layout(flags: u32, blob: &[u8]) -> Vec<u8> {
        let mut layout = [0x0BD6_0BD0, 0, 0].map(u32::to_ne_bytes).concat();
        layout.extend([0, 1, 0, 0, 0, 0, 0, 0, 0, 0].map(u16::to_ne_bytes).concat());
        layout.extend([1, flags, 0, 0, 0, 0, 80, blob.len() as u32, 0, 0, 0, 0].map(u32::to_ne_bytes).concat());
        layout.extend(blob);
        layout
    }

    #[test]
    fn extension_or_parity_component_has_no_file_data() {
        for (flags, expected) in [(0x10, true), (0x40, false), (0x80, false)] {
            let layout = encode_composite_layout(flags, &encode_plain_layout(1, &[7]));
            assert_eq!(
                parse_layout(&layout).unwrap()[0].has_file_data,
                expected,
                "has_file_data with flags {flags:#x}"
            );
        }
    }

    #[test]
    fn truncated_or_unknown_layout_is_rejected() {
        let layout = encode_composite_layout(0, &encode_plain_layout(1, &[7]));
        for length in 0..layout.len() {
            assert_eq!(parse_layout(&layout[..length]), None, "parse result for a layout truncated to {length} bytes");
        }
        assert_eq!(parse_layout(&[0; 64]), None);
    }

    #[test]
    fn is_only_on_ost_with_mdt_data_or_two_stripes_returns_false() {
        assert!(is_only_on_ost(&encode_plain_layout(1, &[7]), 7));
        assert!(!is_only_on_ost(&encode_plain_layout(1, &[7, 8]), 7));
        assert!(!is_only_on_ost(&encode_plain_layout(0x100, &[7]), 7));
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn encoded_layout_parses_to_same_ost_indices(ost_indices in prop::collection::vec(any::<u32>(), 0..20)) {
            let plain_layout = encode_plain_layout(1, &ost_indices);
            let expected = Some(vec![LayoutComponent {
                stripe_bytes: 4 << 20,
                stripe_count: ost_indices.len() as i16,
                is_on_mdt: false,
                has_file_data: true,
                ost_indices,
            }]);
            prop_assert_eq!(&parse_layout(&plain_layout), &expected);
            prop_assert_eq!(&parse_layout(&encode_composite_layout(0, &plain_layout)), &expected);
        }
    }
}
