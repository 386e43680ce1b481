#!/usr/bin/env bash
# Tests the packages that packaging/build wrote. Requires root. The script runs in private mount and PID namespaces,
# with temporary overlays on /etc, /usr and /var.
set -euo pipefail
cd "$(dirname "$0")/.."
[ "${1:-}" = inside ] || exec unshare --mount --pid --fork --mount-proc tests/packages.sh inside

deb_path=$(echo "$PWD"/target/packages/*.deb)
rpm_path=$(echo "$PWD"/target/packages/*.rpm)
unit_path=/usr/lib/systemd/system/ioregime.service
config_path=/etc/ioregime/config.toml
drop_in_path=/etc/ioregime/config.d/50-test.toml
work_directory=/run/ioregime-test

mount -t tmpfs none /run
for directory in etc usr var; do
  overlay=$work_directory/$directory
  mkdir -p "$overlay"/{upper,work}
  mount -t overlay -o "lowerdir=/$directory,upperdir=$overlay/upper,workdir=$overlay/work" none "/$directory"
done
rm -f /etc/dpkg/dpkg.cfg.d/* # Minimal container images configure dpkg to exclude man pages.

print_step() { echo "packages: $*"; }
fail_test() { print_step "FAILED: $*" && exit 1; }
get_unit_setting() { sed -n "s/^$1=//p" "$unit_path"; }
# Usage: wait_until TIMEOUT_SECONDS COMMAND...
wait_until() {
  for _ in $(seq "$(($1 * 10))"); do
    "${@:2}" && return
    sleep 0.1
  done
  fail_test "timed out after $1 s waiting for this command to succeed: ${*:2}"
}
has_metric() {
  curl --silent --noproxy '*' --cacert "$work_directory/tls.crt" --user me:sesame "https://$address/metrics" |
    grep "^ioregime_$1" >/dev/null
}

print_step "the .deb installs a static binary, the manual and a valid unit"
dpkg --install "$deb_path" >/dev/null
[[ $(readelf --program-headers /usr/bin/ioregime) != *INTERP* ]] ||
  fail_test "/usr/bin/ioregime has an INTERP header, expected a static binary"
[[ $(man ioregime-qualify) == *--nodes* ]] || fail_test "man ioregime-qualify is missing or does not describe --nodes"
for page in /usr/share/doc/ioregime/{README.md,docs/*.md}; do
  while read -r link; do
    [ -e "${page%/*}/$link" ] || fail_test "$page links to $link, which is not installed"
  done < <(grep -oP '\]\(\K[^):#]+(?=[)#])' "$page")
done
bash -n /usr/share/bash-completion/completions/ioregime
[ -z "$(systemd-analyze verify "$unit_path" 2>&1)" ] || fail_test "$(systemd-analyze verify "$unit_path" 2>&1)"
systemd-analyze security --offline=true --threshold=28 "$unit_path" | tail -n 1

print_step "with the unit's user and capabilities, the daemon reads root-owned files, probes and notifies systemd"
user=$(get_unit_setting User)
capability=$(get_unit_setting AmbientCapabilities | sed 's/^CAP_/+/' | tr '[:upper:]' '[:lower:]')
install -d -o "$user" /var/lib/ioregime "$work_directory/canary"
mkdir "$work_directory/lustre"
tar -xf tests/data/live-2.17-client.tar.zst -C "$work_directory/lustre"
chown -R root: "$work_directory/lustre"
chmod -R go= "$work_directory/lustre/sys/kernel/debug"
mount --bind "$work_directory/lustre/sys/kernel/debug" /sys/kernel/debug
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=node -addext subjectAltName=IP:127.0.0.1 \
  -keyout "$work_directory/tls.key" -out "$work_directory/tls.crt" 2>/dev/null
printf 'tls_server_config: {cert_file: tls.crt, key_file: tls.key}\nbasic_auth_users: {me: "%s"}\n' \
  "$(htpasswd -nbB me sesame | sed -n 's/^me://p')" >"$work_directory/web.yml"
printf '[[canary]]\nname = "disk"\npath = "%s"\n[[canary]]\nname = "shadow"\ncommand = ["cat", "/etc/shadow"]\n' \
  "$work_directory/canary" >>"$config_path"
as_service=(setpriv --reuid "$user" --regid "$(get_unit_setting Group)" --clear-groups --no-new-privs)
as_service+=(--{inh-caps,ambient-caps,bounding-set}"=-all,$capability")
check_output=$("${as_service[@]}" ioregime check --web.config.file "$work_directory/web.yml" 2>&1 || true)
[[ $check_output == *"tls.key: Permission denied"* ]] ||
  fail_test "expected ioregime check to be denied access to the root-owned tls.key, got: $check_output"
chown "$user" "$work_directory/tls.key"
socat -u "UNIX-RECV:$work_directory/notify,mode=666" "CREATE:$work_directory/notifications" &
wait_until 5 test -S "$work_directory/notify"
# shellcheck disable=SC2016,SC2046 # The inner shell expands $$, and ExecStart must be split into words.
STATE_DIRECTORY=/var/lib/ioregime NOTIFY_SOCKET=$work_directory/notify WATCHDOG_USEC=2000000 \
  strace --follow-forks --quiet=all --output="$work_directory/strace.log" sh -c 'WATCHDOG_PID=$$ exec "$@"' - \
  "${as_service[@]}" $(get_unit_setting ExecStart) --listen 127.0.0.1:0 \
  --web.config.file "$work_directory/web.yml" 2>"$work_directory/log" &
wait_until 20 grep -sq 'https://127.0.0.1:' "$work_directory/log"
address=$(grep -oPm1 'https://\K127\.0\.0\.1:\d+' "$work_directory/log")
wait_until 20 has_metric 'lustre_rpcs_total.*OST0000'
wait_until 20 has_metric 'canary_success{canary="disk"} 1'
wait_until 20 has_metric 'canary_failure{canary="shadow",reason="exit"} 1'
wait_until 20 grep -q READY=1 "$work_directory/notifications"
wait_until 20 grep -q WATCHDOG=1 "$work_directory/notifications"
echo 'floor_per_core = "4KiB"' >"$drop_in_path"
wait_until 20 has_metric 'floor_per_core_bytes_per_second 4096$'
[ -z "$(ioregime status --listen "$address" 2>&1 >/dev/null)" ] ||
  fail_test "ioregime status did not connect to the daemon at $address"
status_output=$(timeout 2 setpriv --reuid 4321 --regid 4321 --clear-groups \
  ioregime status --listen "$address" 2>&1 || true)
[[ $status_output == *"only root"* ]] ||
  fail_test "expected the daemon to refuse ioregime status from UID 4321, got: $status_output"

print_step "only the threads sampler, slow-poll and watchdog retain the ambient capability"
daemon_pid=$(pgrep --oldest --exact ioregime)
privileged_threads=$(grep -L '^CapPrm:.0*$' /proc/"$daemon_pid"/task/*/status |
  xargs sed -sn 's/^Name:.//p' | sort | xargs)
[ "$privileged_threads" = "sampler slow-poll watchdog" ] ||
  fail_test "expected the capability only in the threads sampler, slow-poll and watchdog, got: $privileged_threads"
kill "$daemon_pid"
wait %2
kill %1

print_step "the unit's SystemCallFilter allows every system call that the daemon invoked"
# Prints the system calls in the arguments, expanding each @group recursively.
expand_syscall_groups() {
  for name in "$@"; do
    # shellcheck disable=SC2046 # Each output line must become one argument.
    if [[ $name == @* ]]; then
      expand_syscall_groups $(systemd-analyze syscall-filter "$name" | sed -n '2,$s/^ *\([@_a-z]\)/\1/p')
    else
      echo "$name"
    fi
  done
}
: >"$work_directory/allowed-syscalls"
while read -ra names; do
  if [[ ${names[0]} == "~"* ]]; then
    grep -vxFf <(expand_syscall_groups "${names[@]#"~"}") "$work_directory/allowed-syscalls" \
      >"$work_directory/remaining-syscalls" &&
      mv "$work_directory/remaining-syscalls" "$work_directory/allowed-syscalls"
  else
    expand_syscall_groups "${names[@]}" >>"$work_directory/allowed-syscalls"
  fi
done < <(get_unit_setting SystemCallFilter)
sed -n '\|execve("/usr/bin/ioregime"|,$s/^[0-9]* *\([a-z_0-9]*\)(.*/\1/p' "$work_directory/strace.log" |
  sort -u >"$work_directory/used-syscalls"
grep -qx landlock_restrict_self "$work_directory/used-syscalls" ||
  fail_test "the daemon did not call landlock_restrict_self"
if grep -vxFf "$work_directory/allowed-syscalls" "$work_directory/used-syscalls"; then
  fail_test "SystemCallFilter in $unit_path denies the system calls printed above"
fi

print_step "ioregime check, run by root, probes as the service user"
sed -i '/name = "shadow"/,$d' "$config_path" && sed -i '$d' "$config_path"
check_output=$(ioregime check) || true
[[ $check_output == *"ok    disk"* ]] ||
  fail_test "expected the canary disk to pass ioregime check as root, got: $check_output"
for path in "$config_path" "$drop_in_path"; do
  chmod 600 "$path"
  check_output=$(ioregime check) && fail_test "ioregime check passed although the service cannot read $path"
  [[ $check_output == *"FAIL  user"*"$path"* ]] ||
    fail_test "expected a FAIL row for user and $path from ioregime check, got: $check_output"
  chmod 644 "$path"
done

print_step "another user's config.d in a world-writable directory is rejected"
install -d -m 1777 "$work_directory/public"
install -d -o "$user" "$work_directory/public/config.d"
touch "$work_directory/public/config.toml"
check_output=$(ioregime check --config "$work_directory/public/config.toml" 2>&1 || true)
[[ $check_output == *"its parent is world-writable"* ]] ||
  fail_test "expected ioregime check to reject $work_directory/public/config.d, got: $check_output"

print_step "the health check drains a node whose disk has stalled for a minute, and does not drain an idle node"
# shellcheck disable=SC2016 # The scontrol mock expands $1 and $@ at run time.
printf '#!/bin/sh\n[ "$1" = show ] || echo "$@" >%s\n' "$work_directory/drained" |
  install /dev/stdin "$work_directory/scontrol"
for in_flight_count in 0 3; do
  mkdir -p "$work_directory/root$in_flight_count/proc"
  echo "8 0 sda 1 0 8 1 0 0 0 0 $in_flight_count 1 1" >"$work_directory/root$in_flight_count/proc/diskstats"
  PATH=$work_directory:$PATH IOREGIME_CONFIG=/dev/null IOREGIME_ROOT=$work_directory/root$in_flight_count \
    /usr/share/ioregime/slurm/health-check
  [ "$(grep -sc 'state=drain.*on sda' "$work_directory/drained")" = "$([ "$in_flight_count" = 0 ] || echo 1)" ] ||
    fail_test "health-check with in_flight_count=$in_flight_count: expected state=drain only for a nonzero count"
done

print_step "an upgrade with a changed default configuration preserves the modified config.toml"
cp "$config_path" "$work_directory/edited"
dpkg-deb --raw-extract "$deb_path" "$work_directory/next"
sed -i 's/^Version: .*/&+next/' "$work_directory/next/DEBIAN/control"
echo '# new' >>"$work_directory/next$config_path"
dpkg-deb -Znone --build "$work_directory/next" "$work_directory/next.deb" >/dev/null
dpkg --force-confdef --force-confold --install "$work_directory/next.deb" &>/dev/null
cmp "$config_path" "$work_directory/edited"
rm "$drop_in_path" || fail_test "the upgrade removed $drop_in_path"

print_step "purging the .deb removes all its files"
dpkg --purge ioregime >/dev/null
remaining_files=$(find "$work_directory"/{etc,usr,var}/upper -path '*/upper/*ioregime*' ! -path '*/cache/man/*')
[ -z "$remaining_files" ] || fail_test "files remain after dpkg --purge: $remaining_files"

print_step "the .rpm installs, preserves config.toml across a reinstallation, and uninstalls"
userdel ioregime
rpm_command=(rpm --dbpath "$work_directory/rpmdb" --force-debian --nodeps "$rpm_path")
"${rpm_command[@]}" --install
id ioregime >/dev/null
ioregime --version
[ -d "${drop_in_path%/*}" ] || fail_test "the .rpm did not create ${drop_in_path%/*}"
cp "$work_directory/edited" "$config_path"
"${rpm_command[@]}" --upgrade --replacepkgs
cmp "$config_path" "$work_directory/edited"
"${rpm_command[@]::5}" --erase ioregime 2>/dev/null
[ ! -e /usr/bin/ioregime ] || fail_test "/usr/bin/ioregime remains after rpm --erase"
