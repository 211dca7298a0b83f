#!/bin/sh
#SBATCH --job-name=example
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=30518M
#SBATCH --time=240
#SBATCH --partition=compute
#SBATCH --output=/scratch/logs/distmcmc-%j.log
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --ignore-pbs
#SBATCH --mail-type=END,FAIL
exec /opt/distmcmc/bin/python -P -m distmcmc.launch.allocation 10 \
  run \
  /scratch/scan.dcm \
  --output=/scratch/result.zarr \
  --fwhm=7.5mm \
  --checkpoint-interval=10min \
  --job=example
