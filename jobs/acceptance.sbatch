#!/bin/bash
# `tilemark check` on every GPU, link and node of the allocation. Arguments are its flags:
#   sbatch --nodes=64 jobs/acceptance.sbatch --min-gemm 600 --soak-seconds 600
#SBATCH --job-name=tilemark-acceptance
#SBATCH --nodes=2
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

measure "$all_ranks" "${TILEMARK_OUT:-tilemark-results/$SLURM_JOB_ID}" check "$@"
