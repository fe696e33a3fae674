use super::error_line;

const TRACEBACK: &str = "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\n    f()\n";

#[track_caller]
fn assert_picks(cases: &[(&str, &str)]) {
    for (printed, expected) in cases {
        assert_eq!(error_line(printed.replace('◊', TRACEBACK).as_bytes()), *expected, "{printed}");
    }
}

#[test]
fn an_interpreters_report_gives_its_error() {
    assert_picks(&[
        (
            "Error in file(f) : cannot open\nCalls: f\nIn addition: Warning message:\nIn f : \n  gone\nExecution halted",
            "Error in file(f) : cannot open",
        ),
        ("Error in fit(x) : \n  not full rank\nCalls: g\nExecution halted\n", "Error in fit(x) : not full rank"),
        ("Error in `f()`:\n! no `x`\nBacktrace:\n 1. f()\nExecution halted\ncleaning up", "Error in `f()`: ! no `x`"),
        ("Error in try(a) : first\n|===  | 50%Error: second\nExecution halted", "Error: second"),
        ("◊KeyError: 'a'\n\nDuring handling of it:\n\n◊ValueError: bad\nsee the manual\n", "ValueError: bad"),
        ("◊OSError: full\nException ignored in: <f>\n◊TypeError: invalid call\n", "OSError: full"),
        ("◊AssertionError: \nArrays differ\n x: 1\n", "AssertionError: Arrays differ"),
        ("◊ValueError: bad\n12:00 ERROR Exiting.\n", "ValueError: bad"),
        ("Exception in thread \"t-1\" a.BException: bad\nmore\n\tat A.main(A.java:1)\n", "a.BException: bad"),
        ("a.BException: x\n\tat A.b(A:1)\nCaused by: a.CError: y\n\tat A.c(A:2)\n\t... 3 more\n", "a.CError: y"),
        ("Error: ENOENT: gone\n    at open (fs:5) {\n  errno: -2\n}\n\nNode.js v20.1.0\n", "Error: ENOENT: gone"),
        ("thread 'main' panicked at a.rs:1:1:\nno index\nstack backtrace:\n   0: a::b\n     at a.rs:1\n", "no index"),
    ]);
}

#[test]
fn a_later_error_counts_for_more_than_a_report() {
    assert_picks(&[
        ("◊ValueError: retried\ncp: cannot stat 'x'\n", "cp: cannot stat 'x'"),
        ("a.BException: retried\n\tat A.b(A:1)\n[main] ERROR no index\n", "[main] ERROR no index"),
        (&format!("◊ValueError: retried\n{}too few reads\n", "working\n".repeat(30)), "too few reads"),
    ]);
}

#[test]
fn lines_that_follow_any_error_are_passed_over() {
    assert_picks(&[
        ("no index\nmake[1]: *** [Makefile:2: a] Error 2\nmake: *** [all] Error 2\n", "no index"),
        ("cc a.c\nmake: *** No rule to make target 'b'.  Stop.", "make: *** No rule to make target 'b'.  Stop."),
        ("no index\nsrun: error: n1: task 0: Exited with exit code 1\n", "no index"),
        ("start\nsrun: error: Unable to create step\n", "srun: error: Unable to create step"),
        ("ERROR no index\nfreeing memory\n2024-05-01 12:00:03 [INFO] Exiting.\n", "ERROR no index"),
        (
            "FATAL ERROR: no genome\nSOLUTION: check it\nMay 01 12:00:03 ..... FATAL ERROR, exiting",
            "FATAL ERROR: no genome",
        ),
        ("too few reads\nExiting with status 1\n", "too few reads"),
        ("too few reads\n[flow: ended the processes]\n", "too few reads"),
    ]);
}

#[test]
fn otherwise_it_is_the_last_line() {
    assert_picks(&[
        ("", ""),
        ("ERROR retrying\ntoo few reads\n\n", "too few reads"),
        ("cannot use the cache\nError 404\n", "Error 404"),
        ("reading\nfailed\n", "failed"),
        ("Execution halted\n", "Execution halted"),
        ("10%\r\x1b[31mbad\x1b[0m\r\n", "bad"),
        ("◊", "f()"),
    ]);
}
