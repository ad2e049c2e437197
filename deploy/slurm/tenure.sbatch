#!/usr/bin/env bash
# Runs a program on a cluster that has a node in each slot of a Slurm allocation. The job's status
# is the program's.
#
# usage: sbatch --ntasks 4 --cpus-per-task 8 tenure.sbatch PROGRAM [ARGUMENT...]
#
# Every machine must have `tenure` on PATH, and share the working directory.
#   TENURE_FLAGS       more flags for each `tenure start`, such as --object-store-memory=8GiB
#   TENURE_HEAD_HOST   the head's address, if its NodeAddr in Slurm is not the one to use
#
#SBATCH --job-name=tenure
# shellcheck disable=SC2317 # the functions are called through srun
set -euo pipefail

fail() {
  echo "tenure.sbatch: $1" >&2
  exit 1
}

# wait_until DESCRIPTION COMMAND...
wait_until() {
  local description=$1 attempt
  shift
  # It counts attempts and not seconds, so that a suspended job does not time out.
  for ((attempt = 0; attempt < 600; ++attempt)); do
    if "$@"; then return 0; fi
    sleep 0.2
  done
  fail "timed out waiting for $description"
}

# The slots communicate through files in $shared. Listing that directory defeats NFS's caches.
write_shared_file() { echo "$2" >"$shared/.$1" && mv "$shared/.$1" "$shared/$1"; }
has_shared_file() { compgen -G "$shared/$1*" >/dev/null; }

have_all_nodes_joined() {
  (($(tenure status --format json | grep -c '"alive":true') >= SLURM_NTASKS))
}

# Narrows CUDA_VISIBLE_DEVICES to this slot's share of its machine's GPUs. Unless Slurm binds GPUs
# to tasks, each slot of a machine sees all of them.
select_gpus() {
  local gpus slots first end
  [[ -z ${SLURM_GPUS_PER_TASK:-} ]] || return 0
  if [[ ! -v CUDA_VISIBLE_DEVICES ]]; then
    # Slurm manages no GPUs here, so the first slot gets any that the machine has.
    ((SLURM_LOCALID == 0)) || export CUDA_VISIBLE_DEVICES=
    return 0
  fi
  IFS=, read -ra gpus <<<"$CUDA_VISIBLE_DEVICES"
  ((${#gpus[@]} >= ${SLURM_GPUS_ON_NODE:-0})) || return 0 # already bound, as by --gpu-bind
  IFS=, read -ra slots <<<"$SLURM_GTIDS"
  first=$((${#gpus[@]} * SLURM_LOCALID / ${#slots[@]}))
  end=$((${#gpus[@]} * (SLURM_LOCALID + 1) / ${#slots[@]}))
  CUDA_VISIBLE_DEVICES=$(IFS=, && echo "${gpus[*]:first:end-first}")
}

# A subshell, so that the program still sees the slot's original GPUs.
start_node() (
  local flags
  read -ra flags <<<"${TENURE_FLAGS:-}"
  select_gpus
  tenure start --credentials "$shared/credentials.pem" --num-cpus "${SLURM_CPUS_PER_TASK:-1}" \
    "${flags[@]}" "$@"
)

# list_node_addresses NODELIST
list_node_addresses() { sinfo --noheader --Node --nodes "$1" --format %o; }

# resolve_host HOST: prints an IP address, preferring IPv4, or nothing.
resolve_host() { { getent ahostsv4 "$1" || getent ahosts "$1" || true; } | sed -n '1s/ .*//p'; }

is_loopback() { [[ $1 == 127.* || $1 == ::1 ]]; }

# Prints an address of this machine that the job's other machines can reach. Debian resolves a
# machine's own name to 127.0.1.1, in which case it is the source address toward another machine.
select_head_host() {
  local host peer
  host=$(list_node_addresses "$SLURMD_NODENAME" | sed -n 1p)
  if is_loopback "$(resolve_host "$host")"; then
    for peer in $(list_node_addresses "$SLURM_JOB_NODELIST"); do
      peer=$(resolve_host "$peer")
      if [[ -z $peer ]] || is_loopback "$peer"; then continue; fi
      host=$(ip -oneline route get "$peer" | sed -En 's/.* src ([^ ]+).*/\1/p')
      break
    done
  fi
  [[ -n $host ]] || fail "cannot find this machine's address; set TENURE_HEAD_HOST"
  echo "$host"
}

run_head() {
  local host address status=0
  host=${TENURE_HEAD_HOST:-$(select_head_host)}
  address=$(start_node --head --port 0 --node-ip-address "$host" |
    sed -En 's/.* of the cluster at (.*)\.$/\1/p')
  write_shared_file address "$address"
  wait_until "the other nodes" have_all_nodes_joined
  TENURE_ADDRESS=$address "$@" || status=$?
  write_shared_file status "$status"
}

run_node() {
  wait_until "the head's address in $shared" has_shared_file address
  start_node --address "$(<"$shared/address")" >/dev/null
  until has_shared_file status; do sleep 1; done
}

# run_slot SHARED_DIRECTORY PROGRAM [ARGUMENT...]
run_slot() {
  set -euo pipefail
  shared=$1
  shift
  unset TENURE_ADDRESS
  TENURE_TMPDIR=$(mktemp -d)
  export TENURE_TMPDIR
  trap 'tenure stop >/dev/null; rm -rf "$TENURE_TMPDIR"' EXIT
  trap 'exit 143' TERM
  if ((SLURM_PROCID == 0)); then run_head "$@"; else run_node; fi
}

[[ $# -gt 0 && -n ${SLURM_JOB_ID:-} ]] ||
  fail "usage: sbatch --ntasks N --cpus-per-task C tenure.sbatch PROGRAM [ARGUMENT...]"
command -v tenure >/dev/null || fail "there is no \`tenure\` on PATH"

shared=$(mktemp -d "$PWD/.tenure-$SLURM_JOB_ID-XXXXXX")
trap 'rm -rf "$shared"' EXIT
srun_status=0
# Slurm's copy of this script is on one machine only, so the slots are sent its functions.
SLURM_OOM_KILL_STEP=0 srun --kill-on-bad-exit --cpus-per-task "${SLURM_CPUS_PER_TASK:-1}" \
  bash -c "$(declare -f)"'; run_slot "$@"' tenure-slot "$shared" "$@" || srun_status=$?
# srun fails if any process was killed for memory, even a worker whose task was then retried.
if has_shared_file status; then exit "$(<"$shared/status")"; fi
exit $((srun_status == 0 ? 1 : srun_status))
