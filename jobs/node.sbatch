#!/bin/bash
# Every benchmark on the GPUs of one node. Arguments replace `run full`:
#   sbatch --gpus-per-node=4 jobs/node.sbatch run quick
#SBATCH --job-name=tilemark-node
#SBATCH --nodes=1
#SBATCH --time=60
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

(($#)) || set -- run full
measure "$all_ranks" "${TILEMARK_OUT:-tilemark-results/$SLURM_JOB_ID}" "$@"
