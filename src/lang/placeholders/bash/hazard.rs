//! Places where quoting can't protect a value, and what to write instead.

use crate::lang::Diagnostic;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    AfterBackslash,
    AfterDollar,
    AssignedName,
    Delimiter,
    TooDeep,
    Arithmetic,
    Backticks,
    Descriptor,
    Eval,
    FedToShell,
    ParameterName,
    Remote,
    ShellCommand,
    Trap,
    /// An argument that its command may hand to a shell.
    Reparsed,
    VariableName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allows {
    Nothing,
    Integers,
    Numbers,
    /// Text passes the check, and each value is checked when it is written.
    HarmlessText,
}

impl Hazard {
    pub fn allows(self) -> Allows {
        use Hazard::*;
        match self {
            AfterBackslash | AfterDollar | AssignedName | Delimiter | TooDeep => Allows::Nothing,
            Arithmetic | Descriptor => Allows::Integers,
            Backticks | Eval | FedToShell | ParameterName | Remote | ShellCommand | Trap => Allows::Numbers,
            Reparsed | VariableName => Allows::HarmlessText,
        }
    }

    pub fn refusal(self) -> Diagnostic {
        let (problem, help) = match self {
            Hazard::AfterBackslash => (
                "the backslash before this placeholder would escape the start of its value",
                r"remove the backslash, or write \\ for a literal one",
            ),
            Hazard::AfterDollar => (
                "the `$` before this placeholder would make bash expand its value",
                r"remove the `$`, or write \$ for a literal one",
            ),
            Hazard::AssignedName => {
                ("a placeholder can't name the variable of an assignment", "write `export {{name}}=value`")
            }
            Hazard::Delimiter => {
                ("a placeholder can't be the delimiter of a here-document", "use a fixed word, as in `<<EOF`")
            }
            Hazard::TooDeep => {
                ("the script is nested too deeply to tell where this placeholder stands", "split the command up")
            }
            Hazard::Arithmetic => (
                "bash evaluates this place as arithmetic, which takes only whole numbers and would run text as code",
                "write {{int(x)}}, or {{int(mem / 1M)}} for a size; for the key of an associative array, set \
                 `key={{x}}` first and use \"$key\"",
            ),
            Hazard::Backticks => ("text can't be quoted safely inside backticks", "write $(...) instead of `...`"),
            Hazard::Descriptor => {
                ("`>&` and `<&` take a file descriptor's number", "to send both outputs to a file, write `&> {{log}}`")
            }
            Hazard::Eval => (
                "`eval` would run this text as code",
                "drop the `eval`, or set `x={{x}}` first and write eval 'cmd \"$x\"'; \
                 {{raw(x)}} inserts code on purpose",
            ),
            Hazard::FedToShell => (
                "a shell reads this text as its script, and would run it as code",
                "pass it as an argument: `bash -s -- {{x}} <<'EOF'`, with \"$1\" in the script",
            ),
            Hazard::ParameterName => (
                "text can't name the variable in ${...}",
                "remove the `${` and `}` around the placeholder, or use {{env(name)}} for an environment variable",
            ),
            Hazard::Remote => (
                "`ssh` hands this text to a shell on the other host, which would run it as code",
                "set `x={{x}}` first and write ssh host \"cmd $(printf %q \"$x\")\"",
            ),
            Hazard::ShellCommand => {
                ("a second shell would run this text as code", "pass it as an argument: bash -c 'cmd \"$1\"' _ {{x}}")
            }
            Hazard::Trap => {
                ("`trap` would run this text as code", "set `x={{x}}` first and write trap 'cmd \"$x\"' EXIT")
            }
            Hazard::Reparsed => (
                "a shell may read this value again, so it can hold only letters, digits and `_ . / + - @ : ,`",
                "run `export x={{x}}` first and write '\"$x\"' here",
            ),
            Hazard::VariableName => (
                "bash reads this value as a variable's name or declaration, so it has to be a simple word",
                "use a fixed name and put the placeholder in a plain assignment: `name={{x}}` or `name=({{xs}})`",
            ),
        };
        Diagnostic::new(problem).help(help)
    }
}
