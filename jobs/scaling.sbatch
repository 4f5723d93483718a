#!/bin/bash
# One run for each rank count in --array, and a report of them all. --nodes must hold the largest count:
#   sbatch --nodes=4 --array=2,4,8,16,32 jobs/scaling.sbatch allreduce -b 1K -e 1G
#SBATCH --job-name=tilemark-scaling
#SBATCH --array=2,4,8
#SBATCH --nodes=1
#SBATCH --time=30
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm runs a copy of this script, which cannot tell where the original lies.
# shellcheck source=jobs/launch.sh
source "${TILEMARK_JOBS:-$SLURM_SUBMIT_DIR/jobs}/launch.sh" || {
    echo "tilemark: submit from the folder that holds jobs/, or set TILEMARK_JOBS to that jobs/" >&2
    exit 2
}

ranks=$SLURM_ARRAY_TASK_ID
if ((ranks < 1 || ranks > all_ranks)); then
    echo "tilemark: --array asks for $ranks ranks, and the allocation holds 1 to $all_ranks; change it or --nodes" >&2
    exit 2
fi

sweep=${TILEMARK_OUT:-tilemark-results/$SLURM_ARRAY_JOB_ID}
(($#)) || set -- allreduce -b 1K -e 256M -f 8 -d bf16
measure "$ranks" "$sweep/ranks-$ranks" "$@"
status=$?
if ((status < 2)); then
    # Each task redraws the report from the runs so far, so the last to finish leaves the whole sweep.
    { flock 9; once report -- "$sweep"; } 9>"$sweep/.report.lock" || status=1
fi
exit "$status"
