//! Creates a file on a chosen Lustre OST, and verifies the file's layout. This is the only test I/O that needs a real
//! Lustre mount.

use std::ffi::c_long;
use std::fs::File;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, fgetxattr, openat};
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

use super::{WorkloadError, WorkloadErrorKind};
use crate::source::lustre::stripe_layout;

/// `LL_IOC_LOV_SETSTRIPE`. Up to Lustre 2.16, `setxattr` cannot replace this ioctl, because `setxattr` interprets OST
/// index 0 as "any OST".
const SET_STRIPE_OPCODE: Opcode = opcode::write::<c_long>(b'f', 154);
/// The direction bits of an ioctl opcode on POWER differ from those on x86 and Arm.
const _: () =
    assert!(SET_STRIPE_OPCODE == if cfg!(target_arch = "powerpc64") { 0x8008_669A_u32 } else { 0x4008_669A } as Opcode);
/// `O_LOV_DELAY_CREATE`: this combination of flags keeps Lustre from choosing a layout when the file is created.
const DELAY_LAYOUT_FLAGS: OFlags = OFlags::NOCTTY.union(OFlags::ASYNC);
/// The size of the ioctl's buffer, into which the kernel writes the new layout with its objects.
const IOCTL_BUFFER_BYTES: usize = 4096;

/// Creates the file `name` in `directory`, with a single stripe on OST `ost_index`. Without `ost_index`, creates an
/// ordinary file.
pub fn create_pinned_file(directory: &OwnedFd, name: &str, ost_index: Option<u16>) -> Result<File, WorkloadError> {
    let mut flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    if ost_index.is_some() {
        flags |= DELAY_LAYOUT_FLAGS;
    }
    let file = openat(directory, name, flags, Mode::from_raw_mode(0o644))
        .map(File::from)
        .map_err(WorkloadError::map_io_error(format!("create {name}")))?;
    if let Some(ost_index) = ost_index {
        let layout = stripe_layout::encode_single_ost_layout(ost_index);
        let mut buffer = [0u8; IOCTL_BUFFER_BYTES];
        buffer[..layout.len()].copy_from_slice(&layout);
        // SAFETY: this ioctl reads a layout from `buffer`, and writes back a layout with a single object.
        #[allow(unsafe_code)]
        unsafe { ioctl(&file, Updater::<SET_STRIPE_OPCODE, _>::new(&mut buffer)) }
            .map_err(WorkloadError::map_io_error(format!("pin {name} to OST index {ost_index}")))?;
    }
    Ok(file)
}

/// Fails with `NoCreate` if the newly created `file` is not on OST `ost_index`. The MDS skips a drained, full or
/// inactive OST without an error, so only the layout shows which OST stores the file.
pub fn verify_new_file_layout(file: &File, ost_index: u16) -> Result<(), WorkloadError> {
    if is_stored_on_ost(file, ost_index)? {
        return Ok(());
    }
    let detail =
        format!("OST index {ost_index} has no probe file; the MDS allocates no objects on a drained or full OST");
    Err(WorkloadError::new(WorkloadErrorKind::NoCreate, detail))
}

/// Fails with `Misplaced` if `file` has been migrated away from OST `ost_index`.
pub fn verify_existing_file_layout(file: &File, ost_index: u16) -> Result<(), WorkloadError> {
    if is_stored_on_ost(file, ost_index)? {
        return Ok(());
    }
    let detail = format!("the probe file for OST index {ost_index} is on another OST");
    Err(WorkloadError::new(WorkloadErrorKind::Misplaced, detail))
}

fn is_stored_on_ost(file: &File, ost_index: u16) -> Result<bool, WorkloadError> {
    let mut layout = vec![0; stripe_layout::MAX_XATTR_BYTES];
    let length = fgetxattr(file, stripe_layout::XATTR_NAME, &mut layout[..])
        .map_err(WorkloadError::map_io_error(format!("read the layout of the probe file for OST index {ost_index}")))?;
    Ok(stripe_layout::is_only_on_ost(&layout[..length], ost_index))
}
