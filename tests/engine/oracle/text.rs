//! The model as a workflow.
//!
//! Each script notes its task in `ran`. While `fail/STEP` exists it writes half an output, notes that in this folder,
//! and fails. The note has no fixed name, since flow would take a file that a script names for an input.

use super::model::{MOST_PARTS, Model, Product, Step, Way};

/// Prints files and folders with all their names, so that a stray or missing one changes the result.
const SHOW: &str = r#"shopt -s nullglob dotglob; show() { local p; for p; do echo "${p##*/}"; if [ -d "$p" ]; then show "$p"/*; else cksum < "$p" || exit; fi; done; }"#;
/// A worker stays only briefly to hash a large source, which a debug build on a busy machine may not manage.
const AWAIT_HASH: &str = "while [[ $(readlink /proc/$PPID/fd/* || true) = */large.bin* ]]; do sleep 0.05; done";

pub fn workflow(model: &Model) -> String {
    let mut text = "param p = 0\nlet a = 256\nlet samples = table(\"samples.csv\")\n".to_owned();
    for index in 0..model.steps.len() {
        text += &format!("step s{index}:\n");
        let (statements, inputs) = statements(model, index);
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
    for &(earlier, way) in &step.reads {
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
        Way::Column if is_paired => format!("s{earlier}[row].out"),
        Way::Column => format!("s{earlier}.out"),
        Way::FolderLink => through("view"),
        Way::FileLink => through("picked"),
        Way::Folder => format!("dir(\"out/s{earlier}\")"),
        Way::Glob => format!("glob(\"out/s{earlier}/*\", empty = true)"),
    }
}

fn script(model: &Model, index: usize, inputs: &str) -> Vec<String> {
    let step = &model.steps[index];
    let name = name(index, step);
    let half = if step.product == Product::Folder { "echo half > {{out}}/p0" } else { "echo half > {{out}}" };
    let fail = match step.is_service() {
        true => format!("test ! -d fail/s{index}"),
        false => format!("if [ -d fail/s{index} ]; then {half}; echo {name} > fail/s{index}/$$; exit 1; fi"),
    };
    let mut lines = vec![format!("echo {name} >> ran; version={}", step.version)];
    if !step.is_link() {
        let param = match (step.uses_param, step.branches) {
            (true, true) => "{{a if gpus > 0 else p}}",
            (true, false) => "{{p}}",
            (false, _) => "",
        };
        lines.push(SHOW.into());
        lines.push(format!("sum=$({{ show {inputs}; echo $version {param} ${{SITE-}} ${{TRIAL-}}; }} | cksum)"));
        lines.extend(step.uses_large.then(|| AWAIT_HASH.to_owned()));
        if step.is_chain {
            // The result comes from the checkpoint, so one that is out of date shows.
            let saved = "{{checkpoint}}/sum";
            lines.push(format!("if [ ! -e {saved} ]; then echo $sum > {saved}; {half}; exit 75; fi"));
            lines.push(format!("read -r sum < {saved}"));
        }
        // A folder that no task writes into would be a missing input.
        let fewest = u32::from(model.is_read(index + 1, Way::Folder));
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
