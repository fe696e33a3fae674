//! Others use the same machines and file systems.

use crate::common::{Running, wait_until};
use crate::testbed::{Testbed, unattended};

/// The task looks at `.flow` while its job's files are all there.
const LOOKOUT: &str = r#"
    step look:
        output seen = "seen"
        bash:
            echo logged; cat {{listfile([1])}}; ls {{checkpoint}}; test -n "$API_TOKEN"
            bash survey > {{seen}}
"#;
/// Files come and go meanwhile, so errors are to be expected.
const SURVEY: &str = r#"
    find .flow -name '*.inbox0' -printf 'an inbox\n' -quit
    find .flow -perm "/$(printf %o $((0$MASK | 022)))" -printf 'too open: %p\n'
    grep -rlF -- "$API_TOKEN" .flow | sed 's/^/has the secret: /'
"#;

fn keeps_to_itself(testbed: Testbed, mask: &str, command: &str) {
    let start = format!("export MASK={mask} API_TOKEN=s3cr3t-value FLOW_LOG=trace; umask $MASK");
    testbed.write("survey", SURVEY).bash(&format!("{start}; flow {command} w.flow")).succeeds();
    testbed.await_success();
    assert_eq!(testbed.read("seen"), "an inbox\n");
    assert_eq!(testbed.bash(&format!("{start}; bash survey")).stdout.replace("an inbox\n", ""), "");
}

#[test]
fn the_state_is_no_more_open_than_the_umask_and_holds_no_secret() {
    keeps_to_itself(Testbed::new(LOOKOUT), "000", "run");
    keeps_to_itself(Testbed::with_jobs(LOOKOUT), "002", "run");
    keeps_to_itself(Testbed::with_jobs(LOOKOUT), "077", "run");
}

#[test]
fn so_it_is_with_nobody_attending() {
    keeps_to_itself(Testbed::with_jobs(LOOKOUT), "000", unattended());
}

/// Run by root, this becomes the user `nobody`, who is given copies of what lies in root's own folders.
#[test]
fn it_works_for_an_ordinary_user() {
    let testbed = Testbed::new(
        r#"
        step first:
            output made = temp(dir("made"))
            bash: id -u > {{tmp}}/id; cp {{tmp}}/id {{made}}
        step second:
            output user = "user"
            bash: cp {{first.made / "id"}} {{user}}; [[ $(ls) == *mended* ]] || { echo waiting; touch waiting; sleep 1000; }
        "#,
    );
    testbed.write(
        "../as-user",
        r#"((EUID == 0)) || exec flow "$@"
        top=${PWD%/*}
        [[ -e $top/flow ]] || { cp "$(type -P flow)" "$top"; chown -R nobody "$top"; }
        # Only root can enter the network of a private Grid Engine.
        exec $(type -P on-head) setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups \
            env HOME="$top" USER=nobody LOGNAME=nobody PATH="$REAL_PATH" "$top/flow" "$@""#,
    );
    let as_user = |arguments: &str| {
        let mut bash = testbed.program("bash");
        bash.args(["-c", &format!("exec bash -e ../as-user {arguments}")]);
        Running::start(bash)
    };
    let mut run = as_user("run w.flow");
    testbed.during(&mut run, "the second task waited", |_| testbed.exists("waiting"));
    as_user("cancel").wait().succeeds();
    run.wait().exits(130);
    wait_until("its output is set aside", || !testbed.exists("user"));
    testbed.write("mended", "");
    as_user("resume").wait().succeeds().says("1 task ran");
    assert!(testbed.read("user").trim().parse::<u32>().unwrap() > 0 && !testbed.exists("made"));
    as_user("clean --all --yes").wait().succeeds();
    assert!(!testbed.exists("user"));
}
