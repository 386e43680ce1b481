//! Reads a directory's layout, and resolves the striping that new files inherit, as the MDS does in `lod_ah_init`.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{major, minor};
use rustix::io::Errno;

use crate::source::lustre::{DeviceListing, PathResolver, stripe_layout};
use crate::source::{ReadContext, ReadHints, Source};
use crate::sys::mounts::MountTable;
use crate::sys::rootfs::RootFs;

/// The striping of one layout component. A value of 0 is inherited, or unknown after `resolve_striping`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StripeSettings {
    /// The stripe count. -1 selects all OSTs, and a lower value selects overstriping (multiple stripes per OST).
    pub stripe_count: i64,
    /// The stripe size in bytes.
    pub stripe_bytes: i64,
}

/// The inputs that determine the layout of new files in one directory.
pub struct LayoutSources {
    /// The directory's `lustre.lov` attribute, or that of the mount's root directory if the directory has none.
    pub attribute: Option<Vec<u8>>,
    /// The `lustre.lov` attribute of the mount's root directory. An error is reported only if a value is inherited from
    /// that directory.
    pub top_attribute: io::Result<Option<Vec<u8>>>,
    /// The file system's `lov.*.stripecount` and `lov.*.stripesize`, if they could be read.
    pub defaults: Option<StripeSettings>,
}

/// The layout of new files in a directory, with the inherited values resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct ResolvedLayout {
    /// Whether the layout is composite, such as a progressive file layout.
    pub is_composite: bool,
    /// The components that store file data on OSTs.
    pub components: Vec<StripeSettings>,
}

/// An error from reading or resolving the stripe layout of a directory.
#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    /// An I/O error occurred on the directory or on its `lustre.lov` attribute.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The `lustre.lov` attribute is truncated or has an unknown magic number.
    #[error(
        "the lustre.lov attribute has an unknown format: its {byte_count} bytes are not a plain or composite layout"
    )]
    UnknownFormat {
        /// The length of the `lustre.lov` attribute in bytes.
        byte_count: usize,
    },
    /// A value is inherited from the mount's root directory, whose attribute is unreadable. Contains the I/O error
    /// message.
    #[error("the layout inherits from the mount's root directory, whose layout cannot be read: {0}")]
    UnreadableTopDirectory(String),
    /// A value is inherited from the file system's defaults, which cannot be read.
    #[error("the layout inherits lov.*.stripecount or lov.*.stripesize, which cannot be read")]
    UnreadableDefaults,
}

/// Returns the layout of new files in `directory`. Blocks until the MDS responds.
pub fn read_layout(root_fs: &mut dyn RootFs, directory: &Path) -> Result<ResolvedLayout, LayoutError> {
    LayoutSources::from_directory(root_fs, directory)?.resolve_striping()
}

/// Reads the `lustre.lov` attribute of the mount root, which is the outermost ancestor of `directory` on `device`.
fn read_mount_root_attribute(directory: &Path, device: u64) -> io::Result<Option<Vec<u8>>> {
    let directory = directory.canonicalize()?;
    let is_on_device = |path: &&Path| path.metadata().is_ok_and(|metadata| metadata.dev() == device);
    read_layout_attribute(directory.ancestors().take_while(is_on_device).last().unwrap_or(&directory))
}

fn read_layout_attribute(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut buffer = vec![0; stripe_layout::MAX_XATTR_BYTES];
    match rustix::fs::getxattr(path, stripe_layout::XATTR_NAME, &mut buffer[..]) {
        Ok(length) => Ok(Some(buffer[..length].into())),
        Err(Errno::NODATA) => Ok(None),
        Err(Errno::OPNOTSUPP) => Err(io::Error::other(format!(
            "the directory is not on Lustre: getxattr of lustre.lov on {path:?} returned EOPNOTSUPP"
        ))),
        Err(error) => Err(error.into()),
    }
}

/// Reads the default striping of the file system whose client mount has the `major:minor` number `device`.
pub fn read_default_striping(root_fs: &mut dyn RootFs, device: &str) -> Option<StripeSettings> {
    let hints = ReadHints::default();
    let mut mounts = MountTable::default();
    let mut context = ReadContext::new(root_fs, 0.0, &hints);
    mounts.update_from_files(&mut context).ok()?;
    let file_system = mounts.mounts.iter().find(|mount| mount.device == device)?.get_lustre_name()?;
    let lov_names = DeviceListing::list_devices(&mut context, "lov").names;
    // The MGS configures the same defaults for all mounts of a file system, so the first matching `lov` device is used.
    let lov_name =
        lov_names.iter().find(|name| name.rsplit_once("-clilov-").is_some_and(|(prefix, _)| prefix == file_system))?;
    let mut path_resolver = PathResolver::default();
    let mut read_value =
        |parameter| path_resolver.read_value::<i64>(&mut context, &format!("lov/{lov_name}/"), parameter);
    // Lustre interprets a `stripecount` of 0 as 1.
    let stripe_count = read_value("stripecount").map(|count| if count == 0 { 1 } else { count })?;
    Some(StripeSettings { stripe_count, stripe_bytes: read_value("stripesize")? })
}

impl LayoutSources {
    /// Reads the attributes and the defaults for `directory`. Blocks until the MDS responds.
    fn from_directory(root_fs: &mut dyn RootFs, directory: &Path) -> io::Result<Self> {
        let device = directory.metadata()?.dev();
        let own_attribute = read_layout_attribute(directory)?;
        let top_attribute = read_mount_root_attribute(directory, device);
        let defaults = read_default_striping(root_fs, &format!("{}:{}", major(device), minor(device)));
        if own_attribute.is_some() {
            return Ok(Self { attribute: own_attribute, top_attribute, defaults });
        }
        let attribute = top_attribute?;
        Ok(Self { top_attribute: Ok(attribute.clone()), attribute, defaults })
    }

    /// Resolves the inherited values. A plain layout inherits from a plain layout of the mount's root directory, and
    /// then from `defaults`. A component of a composite layout inherits from `defaults` only.
    pub fn resolve_striping(&self) -> Result<ResolvedLayout, LayoutError> {
        let mut layout = parse_layout_attribute(self.attribute.as_deref())?;
        for striping in layout.components.iter_mut().filter(|striping| striping.has_inherited_value()) {
            if !layout.is_composite
                && let Some(top_striping) = self.parse_plain_root_striping()?
            {
                striping.inherit_zero_values(top_striping);
            }
            striping.inherit_zero_values(self.defaults.unwrap_or_default());
        }
        Ok(layout)
    }

    /// Returns the striping in `top_attribute`, or `None` if that attribute is a composite layout.
    fn parse_plain_root_striping(&self) -> Result<Option<StripeSettings>, LayoutError> {
        let attribute =
            self.top_attribute.as_ref().map_err(|error| LayoutError::UnreadableTopDirectory(error.to_string()))?;
        let layout = parse_layout_attribute(attribute.as_deref())?;
        Ok(if layout.is_composite { None } else { layout.components.first().copied() })
    }
}

impl StripeSettings {
    fn has_inherited_value(self) -> bool {
        self.stripe_count == 0 || self.stripe_bytes == 0
    }

    fn inherit_zero_values(&mut self, parent: Self) {
        if self.stripe_count == 0 {
            self.stripe_count = parent.stripe_count;
        }
        if self.stripe_bytes == 0 {
            self.stripe_bytes = parent.stripe_bytes;
        }
    }
}

/// Parses a `lustre.lov` attribute. An absent attribute is equivalent to a plain layout that inherits both values.
fn parse_layout_attribute(attribute: Option<&[u8]>) -> Result<ResolvedLayout, LayoutError> {
    let Some(bytes) = attribute else {
        return Ok(ResolvedLayout { is_composite: false, components: vec![StripeSettings::default()] });
    };
    let components =
        stripe_layout::parse_layout(bytes).ok_or(LayoutError::UnknownFormat { byte_count: bytes.len() })?;
    let ost_components = components.iter().filter(|component| component.has_file_data && !component.is_on_mdt);
    let stripings = ost_components.map(|component| StripeSettings {
        stripe_count: component.stripe_count.into(),
        stripe_bytes: component.stripe_bytes.into(),
    });
    Ok(ResolvedLayout { is_composite: stripe_layout::is_composite(bytes), components: stripings.collect() })
}
