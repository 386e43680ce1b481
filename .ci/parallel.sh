# shellcheck shell=bash
# A function for the scripts in this directory.

# Usage: run_in_parallel COMMAND...
# Each COMMAND is a program or a function with its space-separated arguments. Waits for all, and names each that fails.
# If a COMMAND is a function, do not make the call part of a condition, because bash then ignores `set -e` in it.
run_in_parallel() {
  local commands=("$@") pids=() exit_status=0 index words
  for index in "${!commands[@]}"; do
    read -ra words <<<"${commands[index]}"
    "${words[@]}" &
    pids+=($!)
  done
  for index in "${!commands[@]}"; do
    if ! wait "${pids[index]}"; then
      echo "FAILED: ${commands[index]}" >&2
      exit_status=1
    fi
  done
  return "$exit_status"
}
