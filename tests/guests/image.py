"""Builds the guests' root file system from Debian's packages, and caches it."""

import hashlib
import logging
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .paths import CACHE_DIRECTORY, GUEST_SCRIPT_DIRECTORY

# The cloud kernel has NVMe and ext4 built in, so it boots without an initramfs. tiny-initramfs only satisfies the
# kernel package's dependency, and takes less time to install than initramfs-tools.
PACKAGES = (
    "ethtool fio gcc iproute2 kmod libc6-dev linux-image-cloud-amd64 mdadm nfs-kernel-server openssh-server procps"
    " sqlite3 systemd-sysv tiny-initramfs udev e2fsprogs"
)
CUSTOMIZE_SCRIPT = GUEST_SCRIPT_DIRECTORY / "customize-image.sh"
IMAGE_SIZE = "2G"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Image:
    """The files in one cache directory."""

    directory: Path

    @property
    def kernel(self) -> Path:
        return self.directory / "vmlinuz"

    @property
    def root_file_system(self) -> Path:
        return self.directory / "root.ext4"

    @property
    def ssh_key(self) -> Path:
        return self.directory / "key"


def list_apt_sources() -> list[str]:
    """Return the host's apt sources for Debian's main component, in the one-line format."""
    output = subprocess.check_output(
        ["apt-get", "indextargets", "--format", "deb $(REPO_URI) $(RELEASE) main"]
        + ["Origin: Debian", "Component: main", "Identifier: Packages"],
        text=True,
    )
    sources = sorted({line for line in output.splitlines() if "-backports " not in line})
    if not sources:
        raise RuntimeError("apt has no package index from Debian; run `apt-get update` on a Debian host")
    return sources


def build_image(image: Image, sources: list[str]) -> None:
    """Write the files of `image`, with packages from the apt `sources`."""
    root = image.directory / "root"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", image.ssh_key], check=True)
    # The private namespaces ensure that an interrupted build leaves no mount and no process behind.
    subprocess.run(
        ["unshare", "--pid", "--kill-child", "--mount-proc"]
        + ["mmdebstrap", "--quiet", "--variant=essential", "--architectures=amd64"]
        + [f"--include={PACKAGES}", "--dpkgopt=force-unsafe-io", '--aptopt=Acquire::Check-Valid-Until "false"']
        + [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")]
        + ["", str(root), *sources],
        check=True,
    )
    subprocess.run([CUSTOMIZE_SCRIPT, root, image.ssh_key.with_suffix(".pub")], check=True)
    (kernel,) = root.glob("boot/vmlinuz-*")
    kernel.rename(image.kernel)
    subprocess.run(
        ["mke2fs", "-q", "-t", "ext4", "-d", root, image.root_file_system, IMAGE_SIZE],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    shutil.rmtree(root)


def get_image() -> Image:
    """Return the cached image. Build it first if the apt sources or the build instructions have changed."""
    sources = list_apt_sources()
    inputs = "\n".join([*sources, Path(__file__).read_text(), CUSTOMIZE_SCRIPT.read_text()])
    image = Image(CACHE_DIRECTORY / f"image-{hashlib.sha256(inputs.encode()).hexdigest()[:12]}")
    if not image.directory.exists():
        logger.info("building %s", image.directory)
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as parent:
            staging = Image(Path(parent, "image"))
            staging.directory.mkdir()
            build_image(staging, sources)
            staging.directory.rename(image.directory)
    return image
