executor: slurm
status_check_interval: 1s
max_silence: 90s
