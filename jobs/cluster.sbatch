#!/bin/bash
# Allreduce across nodes, one rank on each GPU. Arguments replace the sweep:
#   sbatch --nodes=16 jobs/cluster.sbatch allreduce -b 1M -e 4G -d bf16
#SBATCH --job-name=tilemark-cluster
#SBATCH --nodes=2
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

(($#)) || set -- allreduce -b 1K -e 1G -f 4 -d bf16 --variants auto,nccl,mpi
measure "$all_ranks" "${TILEMARK_OUT:-tilemark-results/$SLURM_JOB_ID}" "$@"
