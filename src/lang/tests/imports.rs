//! Imports are read from where the workflow is.

use snapbox::{IntoData, assert_data_eq, str};

use super::{errors, load};

#[test]
fn an_import_is_found_from_the_folder_of_its_importer() {
    let files = [
        ("w.flow", "import \"lib/a.flow\" as a"),
        ("lib/a.flow", "import \"../b.flow\" as b\r\nstep one:\r\n bash: true"),
        ("b.flow", "step two:\n bash: true"),
    ];
    let (workflow, errors) = load(&files).unwrap();
    assert_eq!(errors, []);
    assert_eq!(workflow.steps.iter().map(|step| &step.name).collect::<Vec<_>>(), ["a.b.two", "a.one"]);
}

#[test]
fn the_errors_of_all_files_come_at_once() {
    let files = [
        (
            "w.flow",
            "let x = (\nimport \"a.flow\" as a(n = 1)\nimport \"absent.flow\" as b(n = y)\nlet z = a.m + b.m + a.k",
        ),
        ("a.flow", "param n =\nlet m = 1 +\nlet t = 1 + true\nimport \"./w.flow\" as again"),
    ];
    assert_data_eq!(
        errors(&files),
        str![[r#"
a.flow:1: the line ends too soon
a.flow:2: the line ends too soon
a.flow:3: `+` does not work on an int and a bool
a.flow:4: ./w.flow imports itself
w.flow:1: the line ends too soon
w.flow:3: can't read absent.flow: no such file
w.flow:3: there is nothing called `y`
w.flow:4: there is no step `k`

"#]]
        .raw()
    );
}
