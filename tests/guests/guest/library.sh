#!/usr/bin/env bash
# The test bed's operations inside a guest.
# Usage: library.sh FUNCTION [ARGUMENT]...
set -euo pipefail
shopt -s nullglob
export LC_ALL=C
runtime_directory=${0%/*}
# Loads run in cgroups with Slurm's names, so that ioregime attributes them to jobs.
job_root=/sys/fs/cgroup/system.slice/slurmstepd.scope

has_lustre() { [ -d /sys/fs/lustre ]; }

# Setup

# Installs package.deb, and fails unless its service serves a verdict and metrics as its own user.
install_package() {
  local process_directory
  dpkg --force-confnew --install "$runtime_directory/package.deb" >/dev/null
  systemctl is-enabled --quiet ioregime.service
  systemctl is-active --quiet ioregime.service
  process_directory=/proc/$(systemctl show --value --property=MainPID ioregime.service)
  [ "$(stat --format=%U "$process_directory")" = ioregime ]
  # The service's mount namespace must receive nfsd's file system, even if it is mounted later.
  systemctl start proc-fs-nfsd.mount
  [ -e "$process_directory/root/proc/fs/nfsd/pool_stats" ]
  exec 3<>/dev/tcp/127.0.0.1/10469
  printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
  grep '^ioregime_' <&3 >/dev/null
  ioregime status --json | grep '"regime"' >/dev/null
  # The service's canary would add I/O to the recordings.
  systemctl stop ioregime.service
  cp /usr/bin/ioregime "$runtime_directory/ioregime"
}

# Usage: create_job JOB_ID
create_job() {
  mkdir -p "$job_root/job_$1"
  for directory in /sys/fs/cgroup "${job_root%/*}" "$job_root"; do echo +io >"$directory/cgroup.subtree_control"; done
}

# Prints an archive of about 130 small files.
print_tree_archive() { tar -c -C /usr/include asm-generic linux/netfilter; }

# Usage: create_fixture DIRECTORY small|large|archive|tree|none
# On Lustre, the files of a directory named N are on OST N.
create_fixture() {
  mkdir -p "$1"
  cd "$1"
  if [ "$(stat --file-system --format=%T .)" = lustre ]; then lfs setstripe --stripe-count 1 --stripe-index "${1##*/}" .; fi
  case $2 in
  small)
    # After a sparse first write, a ZFS OST keeps 4 KiB blocks, so that a small read is a small disk request.
    dd if=/dev/zero of=small bs=4k seek=2 count=1 oflag=direct status=none
    dd if=/dev/zero of=small bs=1M count=16 conv=notrunc,fsync status=none
    ;;
  large) dd if=/dev/zero of=large bs=1M count=16 conv=fsync status=none ;;
  archive) print_tree_archive >"$runtime_directory/tree.tar" ;;
  tree) mkdir -p tree && print_tree_archive | tar -x -C tree ;;
  esac
}

# Completes write-back and empties the caches, so that a phase does not depend on the previous one.
# Usage: reset_caches server|client|neighbor
reset_caches() {
  sync
  if [ "$1" = server ]; then
    for file in /srv/export/ioregime-test-*/*/{small,large}; do dd if="$file" iflag=nocache count=0 status=none; done
  elif has_lustre; then
    lctl set_param -n 'ldlm.namespaces.*osc*.lru_size=clear'
  fi
}

# Settings. Each function imposes one, and prints the shell command that reverts it.

# Usage: set_link_mbit MBIT INTERFACE
set_link_mbit() {
  echo "tc qdisc del dev $2 root && ethtool -s $2 speed $(($(<"/sys/class/net/$2/speed") & 0xffffffff))"
  tc qdisc add dev "$2" root tbf rate "$1mbit" burst 64kb latency 200ms
  ethtool -s "$2" speed "$1" duplex full
}

# Usage: set_link_delay_ms MILLISECONDS INTERFACE
set_link_delay_ms() {
  echo "tc qdisc del dev $2 root"
  tc qdisc add dev "$2" root netem delay "$1ms" limit 100000
}

# Usage: write_attribute FILE VALUE
write_attribute() {
  local previous_value
  read -r previous_value _ <"$1"
  echo "echo $previous_value >$1;"
  echo "$2" >"$1"
}

# Usage: set_nfsd_threads COUNT
set_nfsd_threads() { write_attribute /proc/fs/nfsd/threads "$1"; }

# Usage: set_md_action check|repair
# The minimum speed is raised, so that md does not yield to the jobs.
set_md_action() {
  write_attribute /proc/sys/dev/raid/speed_limit_min 200000
  write_attribute /sys/block/md0/md/sync_action "$1"
}

# Usage: set_io_max 'JOB_ID DEVICE KEY=VALUE'
set_io_max() {
  local job_id device limit
  read -r job_id device limit <<<"$1"
  echo "echo $(<"/sys/block/$device/dev") ${limit%=*}=max >$job_root/job_$job_id/io.max"
  echo "$(<"/sys/block/$device/dev") $limit" >"$job_root/job_$job_id/io.max"
}

# Usage: set_lctl PARAMETER=VALUE
set_lctl() {
  echo "lctl set_param -n $(lctl get_param "${1%=*}" | xargs)"
  lctl set_param -n "$1"
}

# Usage: set_mds_rate RPCS_PER_SECOND
# The MDS's token bucket policy queues each client's requests above this rate.
set_mds_rate() {
  echo "lctl set_param -n mds.MDS.mdt.nrs_policies=fifo"
  lctl set_param -n 'mds.MDS.mdt.nrs_policies=tbf nid'
  lctl set_param -n "mds.MDS.mdt.nrs_tbf_rule=change default rate=$1"
}

# Programs. Each runs in the current directory until it is killed, and prints one line for each operation.

run_tar() {
  while true; do tar -xvf "$runtime_directory/tree.tar"; done
}

run_find() {
  while true; do
    echo 2 >/proc/sys/vm/drop_caches
    stdbuf -oL find ../tree -ls
  done
}

run_sqlite() {
  rm -f events.db*
  {
    echo 'CREATE TABLE events (payload BLOB);'
    yes 'INSERT INTO events VALUES (randomblob(500)); SELECT 1;'
  } | stdbuf -oL sqlite3 -bail events.db
}

run_compile() {
  for index in {1..8}; do
    printf '#include <stdio.h>\n#include "asm-generic/errno.h"\nint print_%d(void) { return printf("%%d", EIO); }\n' \
      "$index" >"unit$index.c"
  done
  while true; do
    for source in unit*.c; do
      TMPDIR=. gcc -I../tree -c "$source"
      echo "$source"
    done
    TMPDIR=. gcc -shared -o units.so unit*.o
  done
}

# Loads

# Converts each line of the input to a line of a fio latency log: completion time in ms, latency in ns, direction, bytes.
log_operations() {
  local previous_us=${EPOCHREALTIME/./} now_us
  while read -r _; do
    now_us=${EPOCHREALTIME/./}
    echo "$((now_us / 1000)), $(((now_us - previous_us) * 1000)), 0, 0"
    previous_us=$now_us
  done
}

# Usage: start_program_jobs LOG_PREFIX PROGRAM JOB_COUNT DIRECTORY...
start_program_jobs() {
  for directory in "${@:4}"; do
    for ((index = 0; index < $3; index++)); do
      mkdir -p "$directory/$HOSTNAME-$2-$index"
      cd "$directory/$HOSTNAME-$2-$index"
      "run_$2" | log_operations >"$1_clat.${directory##*/}-$index.log" &
    done
  done
  wait -n
}

# Usage: start_fio_jobs LOG_PREFIX OPTION...
start_fio_jobs() {
  exec fio --output="$1.json" --output-format=json --write_lat_log="$1" --log_unix_epoch=1 "${@:2}" >/dev/null
}

# Runs a load until stop_loads. Then prints its latency log, followed by fio's report if it has one.
# Usage: run_load JOB_ID start_program_jobs|start_fio_jobs ARGUMENT...
run_load() {
  local log_prefix=$runtime_directory/job_$1
  rm -f "$log_prefix"[._]*
  (
    echo "$BASHPID" >"$job_root/job_$1/cgroup.procs"
    "$2" "$log_prefix" "${@:3}"
  ) &
  wait $! 2>/dev/null || true
  cat /dev/null "$log_prefix"_clat.*.log "$log_prefix"*.json
}

# Waits until a load has more than THREAD_COUNT threads, for at most 10 s: on frozen storage, it may block before that.
# Usage: wait_for_load JOB_ID THREAD_COUNT
wait_for_load() {
  local thread_ids deadline=$((SECONDS + 10))
  while mapfile -t thread_ids <"$job_root/job_$1/cgroup.threads" && ((${#thread_ids[@]} <= $2 && SECONDS < deadline)); do
    sleep 0.3
  done
}

stop_loads() {
  local process_ids
  mapfile -t process_ids < <(cat /dev/null "$job_root"/job_*/cgroup.procs)
  # A process may exit before it is signalled.
  kill "${process_ids[@]}" 2>/dev/null || true
}

# Usage: clean_up WORK_DIRECTORY...
clean_up() {
  [ ! -e "$runtime_directory/package.deb" ] || dpkg --purge ioregime >/dev/null
  for job in "$job_root"/job_*; do
    echo 1 >"$job/cgroup.kill"
    until rmdir "$job" 2>/dev/null; do sleep 0.2; done
  done
  rm -rf "$@" "$runtime_directory"
}

# Recording

# Records until stop_recorder, and then prints the recording.
# Usage: run_recorder CONFIGURATION
run_recorder() {
  cd "$runtime_directory"
  rm -rf state recording.tar.zst
  mkdir state
  chmod +x ioregime
  echo "$1" >config.toml
  (
    echo "$BASHPID" >recorder.pid
    exec ./ioregime record --log.level warn --config config.toml --state-dir state recording.tar.zst >&2
  )
  cat recording.tar.zst
}

wait_for_recorder() {
  for _ in {1..300}; do
    [ ! -e "$runtime_directory/recording.tar.zst" ] || return 0
    sleep 0.2
  done
  echo "the recorder wrote no sample in 60 s" >&2
  return 1
}

stop_recorder() { kill -INT "$(<"$runtime_directory/recorder.pid")"; }

# Prints the time, and then the lines that counters.py parses, each prefixed with its file name and a colon.
# Usage: print_counters INTERFACE
print_counters() {
  echo "$EPOCHREALTIME"
  grep -H . /proc/stat /proc/diskstats "/sys/class/net/$1"/statistics/[rt]x_bytes /proc/net/rpc/nfs[d] \
    /sys/kernel/debug/lustre/{ost/OSS/os[t],ost/OSS/ost_i[o],mds/MDS/md[t],ldlm/services/ldlm_cancel[d]}/stats
}

"$@"
