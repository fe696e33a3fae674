//! Values reach real interpreters exactly.

use bstr::ByteSlice;

use super::samples::{LOCALES, run, texts};
use super::*;

/// `prelude` defines `p`, which prints a string's bytes in hex on a line.
fn assert_texts_arrive(command: &str, prelude: &str) {
    let template = Template::new(Language::of_interpreter(command), "p(◊);\n");
    let mut script = format!("{prelude}\n").into_bytes();
    let mut expected = String::new();
    for value in texts() {
        script.extend(template.fill(&[text(&value)]).unwrap());
        expected.extend(value.iter().map(|byte| format!("{byte:02x}")).chain(["\n".to_owned()]));
    }
    for locale in LOCALES {
        assert_eq!(run(command, locale, &script).as_bstr(), expected, "{locale}");
    }
}

/// Each condition is true of its value. `assertion` is the function that stops the script otherwise.
fn assert_hold(command: &str, assertion: &str, conditions: Vec<(&str, Value)>) {
    let language = Language::of_interpreter(command);
    let line = |(condition, value)| fill(language, &format!("{assertion}({condition})\n"), value).unwrap();
    let script: String = conditions.into_iter().map(line).chain(["print('done')\n".to_owned()]).collect();
    for locale in LOCALES {
        assert!(run(command, locale, script.as_bytes()).contains_str("done"));
    }
}

fn long_list() -> Value {
    Value::list((0..100_000).map(Value::Int).collect())
}

#[test]
#[ignore = "needs python3"]
fn values_arrive_in_python() {
    assert_texts_arrive("python3", "def p(text): print(text.encode('utf-8', 'surrogateescape').hex())");
    assert_hold(
        "python3",
        "assert",
        vec![
            ("◊ ** 2 == 4", Value::Int(-2)),
            ("◊ == -2**63", Value::Int(i64::MIN)),
            ("◊ == 0.1 + 0.2", Value::Float(0.1 + 0.2)),
            ("type(◊) is float", Value::Float(1e21)),
            ("◊ < -1e308", Value::Float(f64::NEG_INFINITY)),
            ("◊ != ◊", Value::Float(f64::NAN)),
            ("◊ == 'a' + chr(0)", text("a\0")),
            ("◊['#k'] == [None, True]", record("#k", list([Value::None, Value::Bool(true)]))),
            ("◊[-1] == 99999", long_list()),
        ],
    );
}

#[test]
#[ignore = "needs R"]
fn values_arrive_in_r() {
    assert_texts_arrive("Rscript", r#"p <- function(text) cat(as.character(charToRaw(text)), "\n", sep = "")"#);
    assert_hold(
        "Rscript",
        "stopifnot",
        vec![
            ("◊^2 == 4", Value::Int(-2)),
            ("◊ == 2^53", Value::Int(1 << 53)),
            ("◊ == 0.1 + 0.2", Value::Float(0.1 + 0.2)),
            ("◊ == -Inf", Value::Float(f64::NEG_INFINITY)),
            ("is.nan(◊)", Value::Float(f64::NAN)),
            ("file.create(◊), identical(list.files(pattern = 'txt'), ◊)", text("é日.txt")),
            ("identical(◊[['#k']], list(NULL, TRUE))", record("#k", list([Value::None, Value::Bool(true)]))),
            ("length(charToRaw(names(◊))) == 2", record("é", Value::Int(1))),
            (r"identical(◊, strrep('\xe6\x97\xa5', 9000))", text("日".repeat(9_000))),
            ("◊[100000] == 99999", long_list()),
            (r"identical(◊, rep('\xc3\xa9', 5000))", Value::list(vec![text("é"); 5_000])),
        ],
    );
}

#[test]
#[ignore = "needs perl"]
fn text_arrives_in_perl() {
    assert_texts_arrive("perl", r#"sub p { print unpack("H*", shift), "\n" }"#);
}
