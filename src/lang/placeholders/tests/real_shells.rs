//! Any text, in any place, reaches a real shell byte for byte or is refused.

use bstr::ByteSlice;

use super::samples::{LOCALES, run, texts};
use super::*;

/// `p` prints its arguments and `c` its input, each followed by a NUL.
const PRELUDE: &str = "p() { printf '%s\\0' \"$@\"; }\nc() { cat; printf '\\0'; }\nv=V; e=\n";

/// Scripts, and what each prints before its last NUL.
const ANY_SHELL: &[(&str, &str)] = &[
    ("p ◊", "◊"),
    ("p a◊b --o=◊◊", "a◊b\0--o=◊◊"),
    ("p '◊' 'a\\◊b'", "◊\0a\\◊b"),
    ("p \"◊\" \"it's \\\"◊\\\\◊\"", "◊\0it's \"◊\\◊"),
    ("p $v◊ \"$v◊b\" \\$◊", "V◊\0V◊b\0$◊"),
    ("x=◊; p \"$x\"", "◊"),
    ("export x=a:◊; p \"$x\"", "a:◊"),
    ("p ◊</dev/null", "◊"),
    ("p \"$(printf %s. ◊ \"◊\" '◊')\"", "◊.◊.◊."),
    ("p \"$(case a in a) printf %s. \"$(printf %s. ◊)\";; esac) ◊\"", "◊.. ◊"),
    ("# it's ◊\np a#◊ # \"◊", "a#◊"),
    ("for x in ◊; do p \"$x\"; done", "◊"),
    ("case a◊ in b | a◊) p same;; *) p other;; esac", "same"),
    ("case 'no such' in ◊) p same;; *) p other;; esac", "other"),
    ("sh -c 'printf \"%s\\0\" \"$1\"' _ ◊", "◊"),
    ("c <<EOF\n◊\nit's \"◊\" $v◊\nEOF", "◊\nit's \"◊\" V◊\n"),
    ("c <<'EOF'\n◊\n$v \\◊\nEOF", "◊\n$v \\◊\n"),
    ("c <<-EOF\n\t◊\n\tEOF", "◊\n"),
    ("c <<-\"EOF\"\n\t◊\n\tEOF", "◊\n"),
    ("c <<EOF\nE\\\n◊\nEOF", "E◊\n"),
    ("c <<A; c <<\\EOF; p ◊\n◊\nA\nE◊\nEOF", "◊\n\0E◊\n\0◊"),
];

const BASH_ONLY: &[(&str, &str)] = &[
    ("p $'\\t◊\\'' $'\\x9◊'", "\t◊'\0\t◊"),
    ("p {a,b◊} ~nobody-◊", "a\0b◊\0~nobody-◊"),
    ("a=(◊ [5]=◊ # it's\n '◊'); a[7]=◊; p \"${a[@]}\"", "◊\0◊\0◊\0◊"),
    ("f() { local x=◊; p \"$x\"; }; f", "◊"),
    ("c <<< ◊", "◊\n"),
    ("c < <(printf %s ◊)", "◊"),
    ("x=${e:-◊}; p \"$x\"", "◊"),
    ("p \"${e:-◊}\" \"${e:-\"◊\"}\"", "◊\0◊"),
    ("x=a◊; y=${x%◊}${v/V/◊}; p \"$y\"", "a◊"),
    ("x=a◊; p \"${x%◊}${v/V/◊}\"", "a◊"),
    ("x=◊; [[ $x == ◊ && 'no such' != ◊ ]] || p other; p same", "same"),
    ("x=◊; [[ a$x =~ ^(a|b c)◊$ ]] || p other; p same", "same"),
    ("p $(( $(printf %.0s1 ◊) + 1 )) ◊", "2\0◊"),
    ("p \"$(cat <<EOF\n◊\n.\nEOF\n)\"", "◊\n."),
    ("p \"$(cat <<'EOF'\n◊\n.\nEOF\n)\"", "◊\n."),
    ("c <<EOF\n$(printf %s. ◊ \"◊\")\nEOF", "◊.◊.\n"),
    ("c <<EOF\n${e:-◊}\nEOF", "◊\n"),
];

/// Returns the share of texts that weren't refused.
fn assert_arrives(command: &str, (script, printed): (&str, &str)) -> f64 {
    let template = Template::new(Language::of_interpreter(command), script);
    let texts = texts();
    let cases: Vec<_> = texts.iter().filter_map(|value| Some((template.fill(&[text(value)]).ok()?, value))).collect();
    let mut batch = PRELUDE.as_bytes().to_vec();
    for (filled, _) in &cases {
        batch.extend_from_slice(filled);
        batch.extend_from_slice(b"\nprintf NEXT\n");
    }
    for locale in LOCALES {
        let output = run(command, locale, &batch);
        let mut outputs = output.split_str("NEXT");
        for (filled, value) in &cases {
            let expected = [printed.as_bytes().replace(MARK, value), vec![0]].concat();
            assert_eq!(
                outputs.next().map(|o| o.as_bstr()),
                Some(expected.as_bstr()),
                "{locale}: {:?}",
                filled.as_bstr()
            );
        }
    }
    cases.len() as f64 / texts.len() as f64
}

fn assert_all_arrive(command: &str, cases: &[(&str, &str)]) {
    let shares: Vec<f64> = std::thread::scope(|scope| {
        let runs: Vec<_> = cases.iter().map(|&case| scope.spawn(move || assert_arrives(command, case))).collect();
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    });
    for ((script, _), share) in cases.iter().zip(shares) {
        let least = if script.contains("${e:-") || script.contains("\"${x%") {
            0.4
        } else if script.contains("EOF") {
            0.7
        } else {
            1.0
        };
        assert!(share >= least, "only {share} of the texts can stand in {script}");
    }
}

#[test]
fn text_arrives_in_bash() {
    assert_all_arrive("bash -euo pipefail", &[ANY_SHELL, BASH_ONLY].concat());
}

#[test]
fn text_arrives_in_sh() {
    assert_all_arrive("sh -eu", ANY_SHELL);
}

#[test]
fn numbers_count_in_bash() {
    let script = "a=(x y z); n=5; echo $((n-◊)) ${a[◊]} {0..◊} `echo ◊`; [[ ◊ -lt 0 ]]";
    let filled = fill(Language::Bash, script, Value::Int(-1)).unwrap();
    assert_eq!(run("bash -eu", "C", filled.as_bytes()).as_bstr(), "6 z 0 -1 -1\n");
}
