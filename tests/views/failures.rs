//! Failures are grouped and shown by the line that gives their reason.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use snapbox::str;

use crate::common::{Project, dedent};
use crate::snapshot::Shows;

/// The groups that end the run's output, which `flow status` must show too.
#[track_caller]
fn summary(project: &Project) -> String {
    let printed = project.flow("run w.flow -j 1").fails().stderr;
    let lines = printed.rsplit("failed: ").find(|part| part.contains(" done, in ")).unwrap().lines();
    let groups: String = lines.filter(|line| line.starts_with("  ")).map(|line| format!("{line}\n")).collect();
    project.flow("status").succeeds().says(&groups);
    dedent(&groups)
}

#[test]
fn failures_that_only_end_alike_stay_apart_and_a_group_says_whose_message_it_shows() {
    let project = Project::new(
        r#"
        step a:
            for i in range(5)
            let why = ["bad line 7", "bad line 90", "no DESeq2", "no DESeq2", "no ggplot2"][i]
            bash: echo "ERROR {{why}}"; echo Exiting.; exit 1
        "#,
    );
    let expected = "
        a[0], a[1]: exit status 1
          | ERROR bad line 7
          = that is from a[0]; the details differ from task to task: flow status --failed
        a[2], a[3]: exit status 1
          | ERROR no DESeq2
        a[4]: exit status 1
          | ERROR no ggplot2";
    assert_eq!(summary(&project), dedent(expected));
    project.flow("status --failed").succeeds().shows(str![[r#"
failed: a[0]: exit status 1
  | ERROR bad line 7
  | Exiting.
  = all its output: flow logs 'a[0]'
failed: a[1]: exit status 1: ERROR bad line 90
failed: a[2]: exit status 1
  | ERROR no DESeq2
  | Exiting.
  = all its output: flow logs 'a[2]'
failed: a[3]: exit status 1: ERROR no DESeq2
failed: a[4]: exit status 1
  | ERROR no ggplot2
  | Exiting.
  = all its output: flow logs 'a[4]'

"#]]);
}

#[test]
fn an_error_is_shown_however_long_its_stack_trace() {
    let project = Project::new(
        r"
        step a:
            bash: echo 'a.BadInputException: no index'; printf '\tat org.example.Walker.next(Walker.java:%s)\n' {1..300}; false
        ",
    );
    assert_eq!(summary(&project), "a: exit status 1\n  | a.BadInputException: no index\n");
    project.flow("status --failed").succeeds().shows(str![[r#"
failed: a: exit status 1
  | a.BadInputException: no index
  | ...
  | 	at org.example.Walker.next(Walker.java:289)
  | 	at org.example.Walker.next(Walker.java:290)
  | 	at org.example.Walker.next(Walker.java:291)
  | 	at org.example.Walker.next(Walker.java:292)
  | 	at org.example.Walker.next(Walker.java:293)
  | 	at org.example.Walker.next(Walker.java:294)
  | 	at org.example.Walker.next(Walker.java:295)
  | 	at org.example.Walker.next(Walker.java:296)
  | 	at org.example.Walker.next(Walker.java:297)
  | 	at org.example.Walker.next(Walker.java:298)
  | 	at org.example.Walker.next(Walker.java:299)
  | 	at org.example.Walker.next(Walker.java:300)
  = all its output: flow logs a

"#]]);
}

#[test]
#[ignore = "needs Rscript and python3"]
fn real_interpreters_are_shown_by_their_errors() {
    let project = Project::new(
        r#"
        step r:
            for i in range(3)
            R:
                if ({{i}} == 0) library(absent2)
                if ({{i}} == 1) library(missing2)
                fit_the_model <- function() { warning("odd"); stop("the design matrix is not of full rank, so nothing can be fitted") }
                fit_the_model()
        step py:
            python:
                try:
                    {}["depth"]
                except KeyError:
                    raise ValueError("no depth\nsee the manual")
        "#,
    );
    let summary = summary(&project);
    for line in ["library(absent2) : there", "library(missing2) : there", "() : the design", "| ValueError: no depth\n"]
    {
        assert!(summary.contains(line), "{summary}");
    }
}

#[test]
#[ignore = "needs curl"]
fn a_404_is_not_shown_as_a_503() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in server.incoming().flatten() {
            let request: Vec<_> =
                BufReader::new(&stream).lines().map_while(|it| it.ok().filter(|it| !it.is_empty())).collect();
            let status = if request[0].contains("gone") { 404 } else { 503 };
            write!(&stream, "HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n").unwrap();
        }
    });
    let project = Project::new(
        "param address: text\nstep get:\n    for id in [\"busy\", \"gone\"]\n    bash: curl --noproxy '*' -fsS {{address}}/{{id}}",
    );
    let summary = summary(project.edit("w.flow", ": text", &format!(" = \"{address}\"")));
    assert!(summary.contains("get[gone]: exit status 22\n  | curl: (22) The requested URL returned error: 404"));
    assert!(summary.contains("get[busy]: exit status 22\n  | curl: (22) The requested URL returned error: 503"));
}

#[test]
fn advice_to_ask_for_more_names_the_limit_that_is_in_the_way() {
    let project = crate::common::Project::new("step a:\n    walltime = 1s\n    bash: sleep 300");
    let advice = "raise `max_walltime` in the config, which is 1s, then flow resume --set a.walltime=2s";
    project.write("config.yml", "max_walltime: 1s").flow("run w.flow").fails().says(advice);
    project.flow("status --failed").says(advice);
    project.write("config.yml", "max_walltime: 2s").flow("resume").fails().says("give it more: flow resume");
}
