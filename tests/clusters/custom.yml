executor: custom
status_check_interval: 1s
max_silence: 90s
task_template: |
  #!/bin/bash
  #SBATCH -J {job_name} -c {cores} --mem={mem // 2**20}M --time={walltime} -o /dev/null --no-requeue
  {command}
submit_cmd: sbatch {options} {job_file}
status_all_cmd: squeue --me -o '%i %t %j'
kill_cmd: scancel {job_id}
