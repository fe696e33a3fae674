# A config for IBM Spectrum LSF, which uses the custom executor. Use it like this:
#
#     flow run FILE -c lsf.yml -q lsf
#
# NOT TESTED: this file was checked against LSF's manuals, but has never been run on an LSF cluster.
#
# The unit `MB` needs LSF 10.1, and `/host` needs its fix pack 9. On an older LSF, remove both,
# and divide `mem` by the unit that your site sets in LSF_UNIT_FOR_LIMITS.
hosts:
  lsf:
    executor: custom
    max_running_jobs: 100
    # If a job doesn't have a setting, such as `gpus`, flow leaves out the line that uses it.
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
    # bsub reads the #BSUB lines only if it gets the script on standard input.
    # Without LSB_NTRIES, it would keep retrying for ever.
    submit_cmd: LSB_NTRIES=1 bsub {options} < {job_file}
    submit_cmd_output: 'Job <{job_id}> is submitted'
    status_all_cmd: bjobs -a -w
    find_cmd: bjobs -a -w -J {job_name}
    kill_cmd: bkill {job_id}
