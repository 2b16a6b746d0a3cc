#!/usr/bin/env bash
# Runs an arcl-tune command on a Slurm allocation. Activate arcl-tune's environment, then:
#   sbatch [--nodes=N --gpus-per-node=G --time=T ...] slurm.sbatch sweep FILE [options]
# Shortly before its time limit the job stops, requeues itself and carries on.
#SBATCH --job-name=arcl-tune
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --signal=B:TERM@60
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

# Runs one Ray node until it is sent SIGTERM. Port 0 lets the system choose.
ray_node() {
  local home=$1 base stopped=
  shift
  base=$(python -c 'import site; print(site.getuserbase())')
  # A head probes the cloud providers' metadata addresses unless this file is in HOME.
  echo '{}' >"$home/ray_bootstrap_config.yaml"
  HOME=$home PYTHONUSERBASE=$base ray start --block --temp-dir="$home/ray" \
    --num-cpus="$SLURM_CPUS_ON_NODE" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
    --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 "$@" \
    >"$home/output" 2>&1 &
  trap 'stopped=1 && kill $! 2>/dev/null' TERM
  wait || wait
  [[ $stopped ]] || { echo "Ray has ended on $SLURMD_NODENAME:" && tail "$home/output"; } >&2
  rm -rf "$home"
}

# srun reads these as its own options, so a step on one node would ask for what the whole job has,
# or for the binding of the shell that ran sbatch.
forget_the_jobs_request() {
  unset "${!SLURM_GPU@}" "${!SLURM_GRES@}" "${!SLURM_TRES_@}" "${!SLURM_NTASKS@}" \
    "${!SLURM_CPUS_PER_@}" "${!SLURM_CPU_BIND@}" "${!SLURM_MEM_@}" \
    SLURM_NPROCS SLURM_DISTRIBUTION SLURM_HINT SRUN_CPUS_PER_TASK CUDA_VISIBLE_DEVICES
}

# Counts the job's GPUs on a node, in lines like "Nodes=n[1-2] ... GRES=gpu:a100:4(IDX:0-3)".
gpus_on() {
  local nodes rest
  scontrol --details show job "$SLURM_JOB_ID" | grep -oP '^ +Nodes=\K.*' | while read -r nodes rest; do
    if grep -qxF "$1" <(scontrol show hostnames "$nodes"); then echo "$rest"; fi
  done | grep -oP '[=,]gpu(:[^:(,]+)?:\K\d+(?=\()' | awk '{ sum += $1 } END { print sum + 0 }'
}

start_cluster() {
  RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
  export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
  export RAY_USAGE_STATS_REPORT_URL=nowhere # a head reports even that statistics are off
  export AUTOSCALER_METRIC_PORT=0 DASHBOARD_METRIC_PORT=0 RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
  export -f ray_node
  unset RAY_ADDRESS

  local others node gpus peer ip port home
  others=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | grep -vxF "$SLURMD_NODENAME")
  peer=$(scontrol show node "${others%%$'\n'*}" | grep -oP 'NodeAddr=\K\S+')
  # This node's address on the way to another, which sends nothing, and a free port.
  read -r ip port < <(python -c 'import socket, sys
route, free = socket.socket(type=socket.SOCK_DGRAM), socket.create_server(("", 0))
route.connect((sys.argv[1], 1))
print(route.getsockname()[0], free.getsockname()[1])' "$peer")
  local head=(--head --node-ip-address="$ip" --port=0 --dashboard-port=0 --include-dashboard=false)
  # With grpcio installed Ray also starts a client server, which does not take port 0.
  python -c 'import grpc' 2>/dev/null && head+=(--ray-client-server-port="$port")
  home=$(mktemp -d /tmp/arcl-XXXXXXXX) # short, since a socket's path holds 107 bytes
  # Despite its name, the variable stops Ray from looking up the route to a public address.
  (set +e && RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 ray_node "$home" "${head[@]}") &
  head_node=$!
  until [[ -s $home/ray/ray_current_cluster ]]; do
    kill -0 "$head_node" 2>/dev/null || exit 1
    sleep 1
  done
  address=$(<"$home/ray/ray_current_cluster")

  # A step for each node, so that losing one leaves the others running.
  for node in $others; do
    # A step that names no GPUs asks for the job's --gpus, which is the sum over all nodes.
    gpus=${SLURM_GPUS:+--gres=gpu:$(gpus_on "$node" || true)}
    (forget_the_jobs_request && exec srun --nodes=1 --ntasks=1 --nodelist="$node" --whole $gpus \
      --export=ALL bash -c 'home=$(mktemp -d /tmp/arcl-XXXXXXXX) && ray_node "$home" "$@"' \
      - --address="$address") &
  done

  # The nodes that are there at the start decide the study's device and precision.
  python - "$address" "$SLURM_JOB_NUM_NODES" <<'PYTHON' &
import sys, time, ray
ray.init(address=sys.argv[1], logging_level="error")
deadline = time.monotonic() + 180
while len(ray.nodes()) < int(sys.argv[2]) and time.monotonic() < deadline:
    time.sleep(1)
print(f"{len(ray.nodes())} of {sys.argv[2]} nodes have joined Ray.")
PYTHON
  wait $!
}

finish() {
  local status=$?
  trap '' TERM
  set +e
  if [[ $command ]] && kill "$command" 2>/dev/null; then
    wait "$command"
    status=$?
  fi
  if [[ $head_node ]]; then
    scancel --quiet --signal=TERM "$SLURM_JOB_ID" # reaches the other nodes' steps, not this script
    kill "$head_node" 2>/dev/null
    for _ in {1..20}; do [[ $(jobs -rp) ]] && sleep 1; done
  fi
  # A job that Slurm is cancelling or requeueing itself is no longer RUNNING.
  if ((status == 143)) && [[ $(squeue -h -j "$SLURM_JOB_ID" -o %T) == RUNNING ]]; then
    scontrol requeue "$SLURM_JOB_ID"
  fi
  exit "$status"
}

command= address= head_node=
trap finish EXIT
trap 'exit 143' TERM

# Slurm may not hide the rest of the machine.
export LOKY_MAX_CPU_COUNT=$SLURM_CPUS_ON_NODE
((${SLURM_GPUS_ON_NODE:-0})) || export CUDA_VISIBLE_DEVICES=

((SLURM_JOB_NUM_NODES == 1)) || start_cluster
arcl-tune "$@" ${address:+--address "$address"} &
command=$!
wait "$command"
