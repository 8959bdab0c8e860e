#!/bin/bash
# sbatch deploy/train.sbatch allcenters-ts --set data.root=/data/MultiBypass-4C-T40
# The run folder must be on a file system that all nodes share.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# SLURM requeues no job that reaches its limit. So this script is told five minutes before it.
#SBATCH --signal=B:USR1@300

# Training saves on SIGTERM. scancel sends it to the tasks; srun itself would kill them on one.
trap 'out_of_time=1; scancel --signal=TERM "$SLURM_JOB_ID"' USR1
# Seconds that torchrun leaves for that save. Older releases ignore this, and leave 30.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=180

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
# Some releases of srun do not inherit --cpus-per-task, and would decode on one core.
# --resume starts afresh if the folder is new, so a requeued job runs the same line.
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" torchrun --nnodes "$SLURM_NNODES" --nproc-per-node gpu \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:29500" \
    -m spirit train "$@" --out "${RUN:-runs/job-$SLURM_JOB_ID}" --resume &
training=$!

# A trap runs during `wait`, and cuts it short.
wait "$training"
status=$?
if [[ -n ${out_of_time:-} ]]; then
    wait "$training" || scontrol requeue "$SLURM_JOB_ID"
    status=$?
fi
exit "$status"
