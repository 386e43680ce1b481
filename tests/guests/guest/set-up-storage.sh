#!/usr/bin/env bash
# Creates and mounts the file systems of a Debian guest. The devices and mount points match those in debian.py.
# Usage: set-up-storage.sh server|client SERVER_ADDRESS
set -euo pipefail

# Usage: create_file_system DEVICE MOUNT_POINT
# Lazy initialization is off, because it would write in the background during a scenario.
create_file_system() {
  mkfs.ext4 -q -b 4096 -N 16384 -J size=16 -E nodiscard,assume_storage_prezeroed=1 "$1"
  mount --mkdir -o noatime,noinit_itable "$1" "$2"
}

if [ "$1" = server ]; then
  create_file_system /dev/vda /srv/export
  echo '/srv/export *(rw,sync,no_root_squash,no_subtree_check)' >/etc/exports
  systemctl start nfs-server.service
else
  create_file_system /dev/vda /scratch
  MDADM_NO_UDEV=1 mdadm --create /dev/md0 --quiet --run --assume-clean --level=10 --raid-devices=4 /dev/vd[b-e]
  create_file_system /dev/md0 /raid
  # The server is set up concurrently.
  until showmount --exports "$2" 2>/dev/null | grep --quiet /srv/export; do sleep 1; done
  mount --mkdir -o vers=3,nolock "$2:/srv/export" /nfs3
  mount --mkdir -o vers=4.2 "$2:/srv/export" /nfs4
fi
