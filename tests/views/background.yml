# Jobs that outlive their manager, as a cluster's do, but are plain processes of this machine.
executor: custom
task_template: |
  #!/bin/bash
  {command}
submit_cmd: setsid bash {job_file} </dev/null >/dev/null 2>&1 & echo $!
status_cmd: grep -qs '^State:.[^Z]' /proc/{job_id}/status && echo {job_id} RUNNING
kill_cmd: kill {job_id}
