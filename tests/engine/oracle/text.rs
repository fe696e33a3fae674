//! The model as a workflow.
//!
//! Each script notes its task in `ran`. While [`FAILING`] names its step it writes half an output, notes that in `fail`,
//! and fails. The note has no fixed name, since flow would take a file that a script names for an input.

use super::model::{Extra, MOST_PARTS, Model, Product, Step, Way};

/// Variables with this prefix are no inputs. A file would be one, even while it is absent.
pub const FAILING: &str = "FLOW_TEST_FAILING";
/// Prints files and folders with all their names, so that a stray or missing one changes the result. It skips indexes.
const SHOW: &str = r#"shopt -s nullglob dotglob; show() { local p; for p; do [[ $p != *.idx ]] || continue; echo "${p##*/}"; if [ -d "$p" ]; then show "$p"/*; else cksum < "$p" || exit; fi; done; }"#;
/// Prints each file's index, and builds only those that are absent. Other tasks may be doing the same.
const INDEX: &str = r#"index() { local p; for p; do [[ -f $p && $p != *.idx ]] || continue; if [ ! -e "$p.idx" ]; then cksum < "$p" > "$p.$$.idx" && mv "$p.$$.idx" "$p.idx" || exit; fi; cat "$p.idx" || exit; done; }"#;
/// A worker stays only briefly to hash a large source, which a debug build on a busy machine may not manage.
const AWAIT_HASH: &str = "while [[ $(readlink /proc/$PPID/fd/* || true) = */large.bin* ]]; do sleep 0.05; done";

/// The two have the same scripts.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    AsModelled,
    FullyDeclared,
}

pub fn workflow(model: &Model, form: Form) -> String {
    let mut text = "param p = 0\nlet a = 256\nlet samples = table(\"samples.csv\")\n".to_owned();
    for index in 0..model.steps.len() {
        text += &format!("step s{index}:\n");
        let (mut statements, inputs) = statements(model, index);
        if form == Form::FullyDeclared || model.steps[index].declares_all {
            statements.extend(optional_declarations(model, index));
        }
        statements.iter().for_each(|line| text += &format!("    {line}\n"));
        text += "    bash:\n";
        script(model, index, &inputs.join(" ")).iter().for_each(|line| text += &format!("        {line}\n"));
    }
    text
}

/// With the placeholders that name its inputs.
fn statements(model: &Model, index: usize) -> (Vec<String>, Vec<String>) {
    let step = &model.steps[index];
    let (mut lines, mut inputs) = (Vec::new(), Vec::new());
    lines.extend(step.is_per_sample.then(|| "for row in samples".to_owned()));
    inputs.extend((index == 0).then(|| "file(\"in/\" + row.id)".to_owned()));
    for &(earlier, way) in step.reads.iter().filter(|read| read.1.is_declared()) {
        let read = spelling(step, (earlier, &model.steps[earlier]), way);
        if step.fans_out && earlier + 1 == index {
            let (parts, input) = match model.steps[earlier].product {
                Product::Folder => (format!("glob({read}, \"p*\", empty = true)"), "part".to_owned()),
                _ => (format!("lines({read})"), read),
            };
            lines.insert(usize::from(step.is_per_sample), format!("for part in {parts}"));
            inputs.push(input);
        } else if way == Way::Column {
            inputs.push(read);
        } else {
            lines.push(format!("input from{earlier} = {read}"));
            inputs.push(format!("from{earlier}"));
        }
    }
    if step.uses_source_folder {
        lines.push("input refs = dir(\"refs\")".into());
        inputs.push("refs".into());
    }
    inputs.extend(step.uses_large.then(|| "file(\"large.bin\")".to_owned()));

    let mut output = format!("\"out/{}\"", name(index, step));
    if matches!(step.product, Product::Folder | Product::FolderService) {
        output = format!("dir({output})");
    }
    lines.push(if step.is_temp { format!("output out = temp({output})") } else { format!("output out = {output}") });
    lines.push(format!("walltime = {}h", step.hours));
    lines.extend(step.is_chain.then(|| "chain = 2".to_owned()));
    lines.extend(step.is_service().then(|| "service = true".to_owned()));
    (lines, inputs.into_iter().map(|input| format!("{{{{{input}}}}}")).collect())
}

/// For all that the script finds by itself.
fn optional_declarations(model: &Model, index: usize) -> Vec<String> {
    let step = &model.steps[index];
    let outputs = step.reads.iter().filter(|read| !read.1.is_declared()).map(|&(earlier, way)| {
        format!("input from{earlier} = {}", spelling(step, (earlier, &model.steps[earlier]), way))
    });
    let sources = step.extras.iter().filter_map(|extra| match extra {
        Extra::File => Some("input notes = \"notes/readme\""),
        Extra::Wildcard => Some("input matched = glob(\"extra/*.txt\", empty = true)"),
        Extra::Tool => Some("input program = \"bin/stamp\""),
        Extra::Variable => None,
    });
    outputs.chain(sources.map(Into::into)).collect()
}

/// The commands that print all that goes into the result, other than settings.
fn reading(model: &Model, index: usize, inputs: &str) -> Vec<String> {
    let step = &model.steps[index];
    let read = if step.indexes { "both" } else { "show" };
    let mut commands = vec![format!("{read} {inputs}")];
    for &(earlier, way) in &step.reads {
        let (other, built) = (&model.steps[earlier], format!("${{o}}ut/s{earlier}"));
        let key = if other.is_per_sample { "{{row.id}}" } else { "all" };
        commands.push(match way {
            Way::LiteralPath => format!("{read} out/s{earlier}/{key}"),
            Way::BuiltPath if other.is_per_sample && !step.is_per_sample => {
                format!("for id in {{{{[each.id for each in samples]}}}}; do {read} {built}/$id; done")
            }
            Way::BuiltPath => format!("{read} {built}/{key}"),
            Way::Wildcard => format!("{read} out/s{earlier}/*"),
            Way::WildcardAfterCd => format!("(cd {built} && {read} *) || exit"),
            Way::Listing => format!("{read} $(find {built}/ -mindepth 1 -maxdepth 1 | sort)"),
            _ => continue,
        });
    }
    commands.extend(step.extras.iter().map(|extra| match extra {
        Extra::File => format!("{read} n${{o}}tes/readme"),
        Extra::Wildcard => format!("{read} extra/*.txt"),
        Extra::Tool => "stamp || exit".to_owned(),
        Extra::Variable => "echo $FLAVOUR".to_owned(),
    }));
    commands
}

fn name(index: usize, step: &Step) -> String {
    let sample = if step.is_per_sample { "{{row.id}}" } else { "all" };
    format!("s{index}/{sample}{}", if step.fans_out { "-{{name(part)}}" } else { "" })
}

fn spelling(step: &Step, (earlier, other): (usize, &Step), way: Way) -> String {
    let is_paired = step.pairs_with(other, way);
    let through = |links: &str| match (is_paired, other.is_per_sample) {
        (true, _) => format!("file(\"{links}/s{earlier}/\" + row.id)"),
        (false, true) => format!("[file(\"{links}/s{earlier}/\" + each.id) for each in samples]"),
        (false, false) => format!("file(\"{links}/s{earlier}/all\")"),
    };
    match way {
        Way::FolderLink => through("view"),
        Way::FileLink => through("picked"),
        Way::Folder => format!("dir(\"out/s{earlier}\")"),
        Way::Glob => format!("glob(\"out/s{earlier}/*\", empty = true)"),
        _ if is_paired => format!("s{earlier}[row].out"),
        _ => format!("s{earlier}.out"),
    }
}

fn script(model: &Model, index: usize, inputs: &str) -> Vec<String> {
    let step = &model.steps[index];
    let name = name(index, step);
    let half = if step.product == Product::Folder { "echo half > {{out}}/p0" } else { "echo half > {{out}}" };
    let fail = match step.is_service() {
        true => format!("test \"${{{FAILING}-}}\" != {index}"),
        false => format!("if [ \"${{{FAILING}-}}\" = {index} ]; then {half}; echo {name} > fail/$$; exit 1; fi"),
    };
    let mut lines = vec![format!("echo {name} >> ran; version={}", step.version)];
    if !step.is_link() {
        let param = match (step.uses_param, step.branches) {
            (true, true) => "{{a if gpus > 0 else p}}",
            (true, false) => "{{p}}",
            (false, _) => "",
        };
        lines.push(SHOW.into());
        if step.indexes {
            lines.extend([INDEX, r#"both() { show "$@"; index "$@"; }"#].map(Into::into));
        }
        lines.extend(["o=o", "sum=$({"].map(Into::into));
        lines.extend(reading(model, index, inputs));
        lines.push(format!("echo $version {param} ${{SITE-}} ${{TRIAL-}}; }} | cksum)"));
        lines.extend(step.uses_large.then(|| AWAIT_HASH.to_owned()));
        if step.is_chain {
            // The result comes from the checkpoint, so one that is out of date shows.
            let saved = "{{checkpoint}}/sum";
            lines.push(format!("if [ ! -e {saved} ]; then echo $sum > {saved}; {half}; exit 75; fi"));
            lines.push(format!("read -r sum < {saved}"));
        }
        // A folder that no task writes into would be a missing input.
        let fewest = u32::from([Way::Folder, Way::WildcardAfterCd].iter().any(|way| model.is_read(index + 1, *way)));
        lines.push("sum=${sum% *}; side=$((sum / 7 % 2))".into());
        lines.extend(step.is_lossy.then(|| "sum=$((sum % 5 / 3 + 1))".to_owned()));
        lines.push(format!("parts=$(({fewest} + sum % {}))", MOST_PARTS + 1 - fewest));
    }
    lines.push(fail);
    let each_part = "for ((i = 0; i < parts; i++)); do";
    let serve = |path| format!("echo $sum > {{{{out}}}}.new; mv {{{{out}}}}.new {path}; exec sleep 600");
    lines.push(match step.product {
        Product::File => "echo $sum > {{out}}".into(),
        Product::Folder => format!("mkdir {{{{out}}}}/empty$side; {each_part} echo $sum > {{{{out}}}}/p$i; done"),
        Product::List => format!("{each_part} echo p$i; done > {{{{out}}}}"),
        Product::AbsoluteLink => format!("test -e {inputs}; ln -s \"$PWD\"/{inputs} {{{{out}}}}"),
        Product::RelativeLink => format!("test -e {inputs}; ln -sr {inputs} {{{{out}}}}"),
        // The input may lie on another file system.
        Product::HardLink => format!("ln -L {inputs} {{{{out}}}} || cp {inputs} {{{{out}}}}"),
        Product::FileService => serve("{{out}}"),
        Product::FolderService => serve("{{out}}/address"),
    });
    lines
}
