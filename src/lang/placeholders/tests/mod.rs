mod bash;
mod native;
mod real_interpreters;
mod real_shells;
mod samples;
mod unclosed;

use super::{Language, PlaceholderContext, places};
use crate::lang::{Diagnostic, Fields, Type, Value};

/// Marks a placeholder in the tests' scripts.
const MARK: &str = "◊";

struct Template<'a> {
    code: Vec<&'a str>,
    places: Vec<PlaceholderContext>,
}

impl<'a> Template<'a> {
    fn new(language: Language, script: &'a str) -> Self {
        let code: Vec<&str> = script.split(MARK).collect();
        let places = places(language, &code);
        assert_eq!(places.len() + 1, code.len(), "{script}");
        Template { code, places }
    }

    fn check(&self, value_type: Type) -> Result<(), Diagnostic> {
        self.places.iter().try_for_each(|place| place.check(&value_type))
    }

    /// The script with `values` in its placeholders, over and over if there are fewer.
    fn fill(&self, values: &[Value]) -> Result<Vec<u8>, Diagnostic> {
        let mut script = self.code[0].as_bytes().to_vec();
        for ((place, value), code) in self.places.iter().zip(values.iter().cycle()).zip(&self.code[1..]) {
            place.write(value, &mut script)?;
            script.extend_from_slice(code.as_bytes());
        }
        Ok(script)
    }
}

fn fill(language: Language, script: &str, value: Value) -> Result<String, Diagnostic> {
    Template::new(language, script).fill(&[value]).map(|script| String::from_utf8(script).unwrap())
}

fn text(text: impl AsRef<[u8]>) -> Value {
    Value::text(text)
}

fn list<const N: usize>(items: [Value; N]) -> Value {
    Value::list(items.into())
}

fn record(name: &'static str, value: Value) -> Value {
    Value::record(Fields::new(vec![name.into()], None), [value])
}

#[test]
fn interpreters_are_told_by_their_command() {
    for (command, language) in [
        ("julia", Language::Julia),
        ("python3 -u", Language::Python),
        ("/opt/bin/python3.12", Language::Python),
        ("/usr/bin/perl -w", Language::Perl),
        ("Rscript --vanilla", Language::R),
        ("sh", Language::Shell),
        ("bash -l", Language::Bash),
        ("/usr/bin/env A=1 ruby", Language::Ruby),
        ("conda run -n python node", Language::JavaScript),
        ("tool --like python", Language::Other),
        ("", Language::Other),
    ] {
        assert_eq!(Language::of_interpreter(command), language, "{command}");
    }
}

#[test]
fn an_unknown_interpreter_gets_only_harmless_values() {
    assert_eq!(fill(Language::Other, "plot '◊'", text("out/a-1.png")).unwrap(), "plot 'out/a-1.png'");
    assert_eq!(fill(Language::Other, "n = ◊", Value::Float(-1.5)).unwrap(), "n = -1.5");
    for value in [text("a b"), text("it's"), text(""), Value::None, list([])] {
        assert!(fill(Language::Other, "◊", value).is_err());
    }
}

#[test]
fn a_refused_value_leaves_the_script_as_it_was() {
    let mut script = b"echo ".to_vec();
    assert!(places(Language::Bash, &["echo ", ""])[0].write(&list([text("a"), text("\0")]), &mut script).is_err());
    assert_eq!(script, b"echo ");
}

#[test]
fn deep_nesting_is_refused_without_overflow() {
    for opening in ["$(", "(", "\"${a:-", "$((", "a=(", "<(", "cat <<A\n$(", "$[", "${a["] {
        let script = format!("{} ◊", opening.repeat(5_000));
        assert!(Template::new(Language::Bash, &script).check(Type::Text).is_err(), "{opening}");
    }
    let deep = (0..100).fold(Value::Int(1), |inner, _| list([inner]));
    assert!(fill(Language::Python, "◊", deep).unwrap_err().message.contains("nested"));
}

#[test]
fn any_script_gets_a_place_for_each_placeholder() {
    let mut random = fastrand::Rng::with_seed(7);
    let pieces: Vec<&str> =
        "◊ ◊ ◊ ' \" \"\"\" ` \\ $ $( (( ( ) { } ${ [ ] [[ ]] =~ <<A <<-'A' A < > | & ; ;; # \n \n \t \0 a= = \
                             case in esac eval sh -c ssh -i é r f s q / %w #{ #= - : \r"
            .split(' ')
            .chain([" ", " "])
            .collect();
    for _ in 0..4_000 {
        let script: String = (0..random.usize(..25)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        super::unclosed_here_document(Language::Bash, &script.split(MARK).collect::<Vec<_>>());
        for command in ["bash", "python", "R", "julia", "perl", "ruby", "node"] {
            let template = Template::new(Language::of_interpreter(command), &script);
            if template.check(Type::Any).is_err() {
                assert!(template.fill(&[Value::Int(1)]).is_err(), "{command}: {script:?}");
            }
        }
    }
}
