//! A task behaves as it does without the preloaded library, and what can't be watched is known not to be.

use crate::common::Project;

const READER: &str = r#"
    #include <fcntl.h>
    #include <pthread.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <sys/wait.h>
    #include <unistd.h>

    static void *show(void *path) {
        char text[16] = "";
        FILE *file = fopen(path, "r");
        fputs(fgets(text, sizeof text, file), stdout);
        fclose(file);
        return NULL;
    }

    int main(void) {
        pthread_t thread;
        for (int descriptor = 3; descriptor < 256; descriptor++) close(descriptor);
        printf("%d ", open("/dev/null", O_RDONLY));
        pthread_create(&thread, NULL, show, "in/" "a");
        pthread_join(thread, NULL);
        fflush(stdout);
        if (vfork() == 0) { execl("/bin/cat", "cat", "in/" "b", NULL); _exit(1); }
        wait(NULL);
    }
"#;

fn step(script: &str) -> Project {
    Project::new(&format!("step a:\n    output o = \"o\"\n    bash: ({script}) > {{{{o}}}} 2>&1"))
}

/// The programs of the last run that were not watched.
fn unwatched(project: &Project) -> Vec<String> {
    let entries: Vec<flow::state::Entry> =
        flow::record::Follower::new(project.path(".flow/runs/1.run")).read().unwrap().unwrap();
    let sets = entries
        .into_iter()
        .filter_map(|it| if let flow::state::Entry::ReadSet(_, set) = it { Some(set) } else { None });
    sets.flat_map(|set| set.unwatched).map(|name| name.to_string()).collect()
}

#[test]
#[ignore = "needs gcc and musl-gcc"]
fn threads_vfork_and_closed_descriptors_work_with_glibc_musl_and_sanitizers() {
    let compilers = [
        "gcc",
        "gcc -O2 -D_FORTIFY_SOURCE=2",
        "gcc -fsanitize=address",
        "gcc -fsanitize=address -static-libasan",
        "musl-gcc",
    ];
    crate::concurrently(compilers, |compiler| {
        let project = step("./reader");
        project.write("reader.c", READER).bash(&format!("{compiler} reader.c -o reader -pthread")).succeeds();
        for (a, b) in [("1", "2"), ("11", "2"), ("11", "22")] {
            project.write("in/a", a).write("in/b", b).flow("run w.flow").succeeds();
            assert_eq!(project.read("o"), format!("3 {a}{b}"), "{compiler}");
        }
        assert_eq!(unwatched(&project), crate::NOTHING, "{compiler}");
    });
}

#[test]
#[ignore = "needs gcc"]
fn a_static_program_is_noted_and_the_scripts_wildcards_still_count() {
    let project = step("./show in/*.txt");
    let source = "#include <stdio.h>\nint main(int n, char **a) { while (*++a) putchar(getc(fopen(*a, \"r\"))); }";
    project.write("show.c", source).bash("gcc -static show.c -o show").succeeds();
    for (path, text, expected) in [("in/a.txt", "1", "1"), ("in/a.txt", "22", "2"), ("in/b.txt", "3", "23")] {
        project.write(path, text).flow("run w.flow").succeeds();
        assert_eq!(project.read("o"), expected);
    }
    assert_eq!(unwatched(&project), ["show"]);
}

#[test]
#[ignore = "needs gcc"]
fn the_users_own_preloaded_library_still_works_and_is_an_input() {
    let project = Project::new(
        "step a:\n    env = \"LD_PRELOAD=./mine.so\"\n    output o = \"o\"\n    bash: d=in; (id -u; cat $d/a) > {{o}}",
    );
    for (id, text) in [("77", "1"), ("888", "1"), ("888", "22")] {
        project.write("mine.c", format!("int geteuid(void) {{ return {id}; }} int getuid(void) {{ return {id}; }}"));
        project.write("in/a", text).bash("gcc -shared -fPIC mine.c -o mine.so; flow run w.flow").succeeds();
        assert_eq!(project.read("o"), format!("{id}\n{text}"));
    }
}

#[test]
fn an_empty_environment_stays_empty() {
    let project = step("env -i /usr/bin/env");
    project.flow("run w.flow").succeeds();
    assert_eq!((project.read("o"), unwatched(&project)), (String::new(), vec!["env".to_owned()]));
}

#[test]
fn a_job_that_a_task_submits_does_not_get_the_library() {
    let project = step("sbatch");
    project
        .write("bin/sbatch", "#!/bin/sh\necho [$LD_PRELOAD]")
        .bash("chmod +x bin/sbatch; flow run w.flow")
        .succeeds();
    assert_eq!((project.read("o"), unwatched(&project)), ("[ ]\n".into(), vec!["sbatch".to_owned()]));
}

#[test]
fn a_limit_on_the_size_of_files_kills_nothing() {
    let project = step("ulimit -f 1; for i in {1..100}; do cat w.flow; done > /dev/null; echo fine");
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("o"), "fine\n");
}

#[test]
fn a_task_that_empties_the_scratch_space_does_not_blind_the_next() {
    let project = Project::new(
        r#"
        step a:
            bash: rm -r "$TMPDIR"/*
        step b:
            after a
            output o = "o"
            bash: d=in; cat $d/a > {{o}} 2>&1
        "#,
    );
    for text in ["1", "22"] {
        project.write("in/a", text).bash("mkdir -p ../tmp; TMPDIR=$(realpath ../tmp) flow run w.flow").succeeds();
        assert_eq!(project.read("o"), text);
    }
}
