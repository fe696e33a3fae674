# IBM Spectrum LSF, through the custom executor:  flow run FILE -c lsf.yml -q lsf
#
# NOT RUN: this was checked against LSF's manuals, and never against an LSF cluster.
# Units on sizes need LSF 10.1, and `/host` needs its fix pack 9. On an older one, drop both
# and divide `mem` by your site's LSF_UNIT_FOR_LIMITS.
hosts:
  lsf:
    executor: custom
    max_running_jobs: 100
    # A line whose setting is unset is left out.
    task_template: |
      #!/bin/bash
      #BSUB -J {job_name}
      #BSUB -n {nodes * cores}
      #BSUB -R "span[ptile={cores}]"
      #BSUB -R "rusage[mem={mem // 2**20}MB/host]"
      #BSUB -M {mem // 2**20}MB
      #BSUB -W {walltime[:-3]}
      #BSUB -gpu "num={gpus}/host"
      #BSUB -q {queue}
      #BSUB -P {account}
      #BSUB -o {log}
      #BSUB -rn{' -x' if exclusive else ''}
      {command}
    # bsub reads #BSUB lines only from standard input. Without LSB_NTRIES it retries for ever.
    submit_cmd: LSB_NTRIES=1 bsub {options} < {job_file}
    submit_cmd_output: 'Job <{job_id}> is submitted'
    status_all_cmd: bjobs -a -w
    find_cmd: bjobs -a -w -J {job_name}
    kill_cmd: bkill {job_id}
