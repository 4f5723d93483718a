# Sourced by the sbatch scripts beside it. docs/clusters.md lists the variables that it reads.
# shellcheck shell=bash

read -ra tilemark <<<"${TILEMARK_COMMAND:-tilemark}"
read -ra srun_flags <<<"${TILEMARK_SRUN_FLAGS:-}"
export TILEMARK_CACHE_ROOT=${TILEMARK_CACHE_ROOT:-/tmp}

# SLURM_GPUS_PER_NODE may start with a type, as in h100:8.
gpus_per_node=${SLURM_GPUS_PER_NODE:-1}
ranks_per_node=${SLURM_NTASKS_PER_NODE:-${gpus_per_node##*:}}
all_ranks=${SLURM_NTASKS:-$((SLURM_JOB_NUM_NODES * ranks_per_node))}
ranks_per_node=$(((all_ranks + SLURM_JOB_NUM_NODES - 1) / SLURM_JOB_NUM_NODES))

step=
signalled=
forward_signal() {
    signalled=1
    # srun passes SIGUSR1 on to the ranks, and would answer SIGTERM by killing them.
    [[ -z $step ]] || kill -USR1 "$step" 2>/dev/null
}
trap forward_signal USR1 TERM

# once ARGUMENT...: run tilemark as one task, in the container if there is one.
once() {
    srun --nodes=1 --ntasks=1 --ntasks-per-node=1 --mpi=none "${srun_flags[@]}" "${tilemark[@]}" "$@"
}

# on_ranks RANKS ARGUMENT...: run tilemark on the fewest nodes that hold the ranks, and return its status.
on_ranks() {
    local ranks=$1 plugin status
    local nodes=$(((ranks + ranks_per_node - 1) / ranks_per_node)) cpus=$((SLURM_CPUS_ON_NODE / ranks_per_node))
    shift
    plugin=${TILEMARK_MPI:-$(once mpi-plugin)} || return 2
    [[ -z $signalled ]] || return 3
    # The shell runs a trap only between commands or inside `wait`, hence the background.
    srun --mpi="$plugin" --nodes="$nodes" --ntasks="$ranks" --ntasks-per-node="$(((ranks + nodes - 1) / nodes))" \
        --cpus-per-task="${SLURM_CPUS_PER_TASK:-$((cpus ? cpus : 1))}" --kill-on-bad-exit "${srun_flags[@]}" \
        "${tilemark[@]}" "$@" &
    step=$!
    # A trap ends `wait` early.
    while kill -0 "$step" 2>/dev/null; do wait "$step"; done
    wait "$step"
    status=$?
    step=
    # Slurm carries out MPI_Abort with SIGKILL, which hides the status that the ranks gave.
    if ((status > 128)); then
        status=$((signalled ? 3 : 1))
    fi
    return "$status"
}

# measure RANKS FOLDER ARGUMENT...: a requeued job takes up its results. Where they are refused, as they are on other
# nodes, it starts again in a folder beside them.
measure() {
    local ranks=$1 folder=$2 restarts=${SLURM_RESTART_COUNT:-0} latest=$2 restart status
    shift 2
    if ((restarts == 0)); then
        on_ranks "$ranks" "$@" --out "$folder"
        return
    fi
    for ((restart = 1; restart < restarts; restart++)); do
        [[ ! -d $folder-restart-$restart ]] || latest=$folder-restart-$restart
    done
    on_ranks "$ranks" "$@" --out "$latest" --resume
    status=$?
    ((status == 2)) || return "$status"
    on_ranks "$ranks" "$@" --out "$folder-restart-$restarts"
}
