//! `--help`, the page of commands, completions and man pages.

use crate::common::Project;
use crate::page;

fn public_commands() -> Vec<String> {
    let all = flow::cli::command();
    all.get_subcommands().filter(|command| !command.is_hide_set()).map(|command| command.get_name().into()).collect()
}

#[test]
fn every_commands_help_has_an_example() {
    let project = Project::empty();
    for name in public_commands() {
        let help = project.flow(&format!("{name} --help")).succeeds().stdout;
        let (_, examples) =
            help.split_once("\nExample").unwrap_or_else(|| panic!("`flow {name} --help` has no example"));
        assert!(examples.contains(&format!("  flow {name}")), "{help}");
    }
    project.flow("--help").succeeds().says("Example");
}

#[test]
fn a_newcomers_slips_get_the_right_words() {
    let project = Project::empty();
    project.write("weather.flow", "param digits = 1\nstep mean:\n    bash: echo {{digits}}\n");
    project.flow("run weather.flow").succeeds();
    let slips = [
        ("run weather", "did you mean weather.flow?"),
        ("check ./wether.flow", "did you mean ./weather.flow?"),
        ("run weather.flow -digits 2", "did you mean --digits?"),
        ("run weather.flow digits=2", "as an option: --digits VALUE"),
        ("resume weather.flow", "`flow resume` needs none"),
    ];
    for (typed, help) in slips {
        project.flow(typed).refuses().says(help);
    }
}

#[test]
fn the_page_of_commands_has_every_command_and_option() {
    let page = page::read("docs/commands.md");
    let mut missing = Vec::new();
    for command in flow::cli::command().get_subcommands().filter(|command| !command.is_hide_set()) {
        // Settings have a page of their own.
        let options = command.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_help_heading().is_none());
        let spellings = options.filter_map(|arg| {
            arg.get_long().map(|long| format!("--{long}")).or(arg.get_short().map(|short| format!("`-{short}")))
        });
        let words = spellings.chain([format!("`flow {}", command.get_name())]);
        missing.extend(words.filter(|word| !page.contains(word)).map(|word| format!("{}: {word}", command.get_name())));
    }
    assert!(missing.is_empty(), "docs/commands.md lacks {missing:#?}");
}

#[test]
fn bash_completes_commands_and_options_but_no_internal_command() {
    let project = Project::empty();
    let offered = |words: &str| {
        let script = format!(
            r#"set +eu; source <(flow completions bash)
            COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _flow flow "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        project.bash(&script).succeeds().stdout.trim().to_owned()
    };
    assert_eq!(offered("flow resu"), "resume");
    assert_eq!(offered("flow run w.flow --wallt"), "--walltime");
    assert_eq!(offered("flow wor"), "");
}

#[test]
#[ignore = "needs fish and zsh"]
fn fish_and_zsh_take_their_completions() {
    let project = Project::empty();
    let fish = r#"fish --no-config -c 'flow completions fish | source; complete -C "flow run --wallt"'"#;
    project.bash(fish).succeeds().says("--walltime");
    let zsh = "zsh -fc 'autoload -U compinit; compinit -u -D; source <(flow completions zsh); echo $_comps[flow]'";
    assert_eq!(project.bash(zsh).succeeds().text(), "_flow\n");
}

#[test]
fn there_is_a_man_page_for_each_command() {
    let project = Project::empty();
    project.flow("completions --man man/man1").succeeds();
    assert!(project.read("man/man1/flow.1").contains("flow\\-resume(1)"));
    for name in public_commands() {
        assert!(project.read(format!("man/man1/flow-{name}.1")).contains("Example"), "{name}");
    }
    assert!(!project.exists("man/man1/flow-worker.1"));
    project.flow("completions --man man/man1/flow.1").refuses().says("can't write the man pages");
    project.flow("completions").refuses();
}
