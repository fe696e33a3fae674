executor: custom
status_check_interval: 0.3
max_silence: 90s
task_template: |
  #!/bin/bash
  {command}
submit_cmd: stand-in-submit {job_name} {job_file}
status_all_cmd: stand-in-list
kill_cmd: stand-in-cancel {job_id}
