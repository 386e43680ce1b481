#!/usr/bin/env bash
# Configures a Debian root directory as a guest. Runs on the host.
# Usage: customize-image.sh ROOT PUBLIC_KEY
set -euo pipefail
root=$1

install -D --mode=600 "$2" "$root/root/.ssh/authorized_keys"
echo 'UsePAM no' >"$root/etc/ssh/sshd_config.d/test-bed.conf"
rm -f "$root"/etc/{hostname,resolv.conf} "$root"/boot/initrd.img-*
printf '[nfsd]\nthreads=16\ngrace-time=10\n' >"$root/etc/nfs.conf"

# systemd.setenv on the kernel command line sets ADDRESS.
cat >"$root/etc/systemd/system/address.service" <<'UNIT'
[Unit]
Before=ssh.service
[Service]
Type=oneshot
ExecStart=/sbin/modprobe --all virtio_pci virtio_net virtio_blk
ExecStart=/bin/ip address add ${ADDRESS} dev eth0
ExecStart=/bin/ip link set eth0 up
[Install]
WantedBy=multi-user.target
UNIT
systemctl --quiet --root "$root" enable address.service
systemctl --quiet --root "$root" disable nfs-server.service nfs-blkmap.service nfs-client.target
# These units and the generators take most of an emulated boot, or cause I/O during a scenario.
systemctl --quiet --root "$root" mask {getty,timers}.target {e2scrub_reap,ldconfig,mdmonitor,kmod-static-nodes}.service \
  modprobe@.service rpc-statd-notify.service {dev-hugepages,dev-mqueue,sys-kernel-tracing}.mount \
  systemd-{binfmt,firstboot,journal-catalog-update,journal-flush,logind,modules-load,pstore,random-seed}.service \
  systemd-{sysctl,sysusers,tmpfiles-setup-dev,udevd,udev-trigger,update-utmp,update-utmp-runlevel}.service \
  systemd-udevd-{control,kernel}.socket
rm "$root"/lib/systemd/system-generators/*
systemd-machine-id-setup --root "$root" 2>/dev/null
