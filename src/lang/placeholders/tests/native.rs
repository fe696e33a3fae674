use Language::{JavaScript, Julia, Perl, Python, R, Ruby};

use super::*;

#[test]
fn values_become_literals() {
    let mixed = || list([Value::None, Value::Bool(true), Value::Float(1.0), record("k", text("é$"))]);
    for (language, value, expected) in [
        (Python, mixed(), r#"[None, True, 1.0, {"k": "\u00e9\x24"}]"#),
        (R, mixed(), r#"list(NULL, TRUE, 1.0, list("k" = "\xc3\xa9\x24"))"#),
        (Julia, mixed(), r#"[nothing, true, 1.0, Dict("k" => "\xc3\xa9\x24")]"#),
        (Perl, mixed(), r#"[undef, 1, 1.0, +{"k" => "\xc3\xa9\x24"}]"#),
        (Ruby, mixed(), r#"[nil, true, 1.0, ({"k" => "\xc3\xa9\x24"})]"#),
        (JavaScript, mixed(), r#"[null, true, 1.0, ({["k"]: "\u{e9}\x24"})]"#),
        (Python, text(b"a b\xff"), r#""a b\udcff""#),
        (Python, Value::Float(f64::NEG_INFINITY), "(-float('inf'))"),
        (R, list([Value::Int(-1), Value::Float(0.5)]), "c(-1, 0.5)"),
        (R, list([Value::Int(1), text("a")]), r#"list(1, "a")"#),
        (R, list([]), "character(0)"),
    ] {
        assert_eq!(fill(language, "◊", value).unwrap(), expected);
    }
}

#[test]
fn what_a_language_cannot_hold_is_refused() {
    for (language, value) in [
        (R, text("a\0")),
        (R, Value::Int((1 << 53) + 1)),
        (R, record("", Value::None)),
        (JavaScript, Value::Int(i64::MIN)),
        (JavaScript, text(b"\xff")),
    ] {
        assert!(fill(language, "◊", value).is_err());
    }
}

#[test]
fn only_numbers_stand_in_strings_or_next_to_names() {
    for (language, script) in [
        (Python, "'◊'"),
        (Python, "\"\"\"a\"\n◊ \"\"\""),
        (Python, r#"r"\" ◊ ""#),
        (Python, "f'{x} ◊'"),
        (Python, r#"f"{d[" ◊ "]}""#),
        (Python, "f◊"),
        (Python, "''◊"),
        (R, "'a\n◊ '"),
        (R, r#"r"-( )" ◊ )-""#),
        (R, "` ◊ `"),
        (R, "◊L"),
        (Julia, r#""$(f(" ◊ "))""#),
        (Perl, "q(a (b) ◊ )"),
        (Perl, "s/a/ ◊ /"),
        (Perl, "s{a} { ◊ }"),
        (Perl, "print <<END;\n◊\nEND\n"),
        (Ruby, r##""#{f(" ◊ ")}""##),
        (Ruby, "puts <<~END\n  ◊\n  END\n"),
        (Ruby, "%w[ ◊ ]"),
        (JavaScript, "`${a} ◊ `"),
        (JavaScript, "x = / ◊ /"),
    ] {
        let template = Template::new(language, script);
        assert!(template.check(Type::Text).is_err() && template.check(Type::Int).is_ok(), "{script}");
        assert!(template.fill(&[text("a'b")]).is_err(), "{script}");
        assert_eq!(fill(language, script, Value::Int(5)).unwrap(), script.replace(MARK, "5"));
    }
    assert_eq!(fill(Python, "'-Xmx◊'", text("40G")).unwrap(), "'-Xmx40G'");
    assert!(Template::new(Python, r"'\◊'").check(Type::Any).is_err());
}

#[test]
fn code_goes_on_after_strings_and_comments() {
    for (language, before) in [
        (Python, "# it's\n"),
        (Python, r##"'#', "\\", '''"''', "##),
        (Python, r#"f"{n:#x} {{ {d['k']!r:>{w}} {x:'>9}", "#),
        (R, r#"r"(")"; `it's`; "#),
        (Julia, "a' * b; '\"'; #= \" #= =# \" =# "),
        (Perl, "$#a / 2; s/'/x/; $x =~ /\"/; $h{s}; -s $f; "),
        (Perl, "print <<'END';\nit's\nEND\n"),
        (Ruby, "a.split(/'/); b << 1; c % 2; \"#{d[\"k\"]}\"; "),
        (JavaScript, "/* ' */ a / b; `${`'`}`; // \"\n"),
    ] {
        assert_eq!(fill(language, &format!("{before}f(◊)"), text("a")).unwrap(), format!("{before}f(\"a\")"));
    }
    assert_eq!(fill(Python, "# ◊", text("a\nb")).unwrap(), "# ...");
}
