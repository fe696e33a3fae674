//! The values that a user gives to a workflow's params.

use std::path::Path;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::yaml::{self, Node};
use crate::lang::{Diagnostic, Param, Setting, Type, Value, Workflow};
use crate::record::as_path;

/// From `--name value...` or `--set name=value`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub name: String,
    pub words: Vec<BString>,
}

fn find(workflow: &Workflow, name: &str) -> Result<usize, Diagnostic> {
    let spelled = name.replace('-', "_");
    workflow.params.iter().position(|param| param.name == spelled).ok_or_else(|| {
        let error = Diagnostic::new(format!("the workflow has no param `{name}`"));
        match Setting::options().find(|setting| setting.name() == spelled) {
            Some(_) => error.help(format!("it is a setting: write --{name}, or put it in config.yml")),
            None => error.suggest(&spelled, workflow.params.iter().map(|param| &param.name)),
        }
    })
}

/// Each value with its param's index. A later value wins over an earlier one, and assignments come after files.
pub fn bind_params(
    workflow: &Workflow,
    files: &[BString],
    assignments: &[Assignment],
    errors: &mut Vec<Diagnostic>,
) -> Vec<(usize, Value)> {
    let from_files = files.iter().flat_map(|path| from_file(workflow, as_path(path)));
    let assigned = assignments.iter().map(|assignment| {
        let index = find(workflow, &assignment.name)?;
        let param = &workflow.params[index];
        let value = refuse_swallowed_step(workflow, param, &assignment.words)
            .and_then(|()| from_words(param, &assignment.words));
        Ok((index, value.map_err(|error| error.note(format!("it was given for {}", param.option())))?))
    });
    from_files.chain(assigned).filter_map(|bound| bound.map_err(|error| errors.push(error)).ok()).collect()
}

/// A file that can't be read has none; [`bind_params`] reports it.
pub fn names_in_params_file(path: &Path) -> Vec<String> {
    yaml::read(path).unwrap_or_default().into_iter().map(|entry| entry.key.replace('-', "_")).collect()
}

fn from_file(workflow: &Workflow, path: &Path) -> Vec<Result<(usize, Value), Diagnostic>> {
    let bind = |entry: &yaml::Entry| {
        let index = find(workflow, &entry.key)?;
        let param = &workflow.params[index];
        match &entry.value {
            Node::Null if param.is_optional => Ok((index, Value::None)),
            node => Ok((index, from_node(&param.value_type, node)?)),
        }
    };
    match yaml::read(path) {
        Ok(entries) => {
            entries.iter().map(|entry| bind(entry).map_err(|error: Diagnostic| error.at(&entry.span))).collect()
        }
        Err(error) => vec![Err(error)],
    }
}

/// A list takes every word up to the next option, so it may have swallowed a step that was meant as a target.
fn refuse_swallowed_step(workflow: &Workflow, param: &Param, words: &[BString]) -> Result<(), Diagnostic> {
    let (Type::List(item), [_, .., last]) = (&param.value_type, words) else { return Ok(()) };
    let may_be_item = matches!(**item, Type::Text | Type::Any) || as_path(last).exists();
    match workflow.steps.iter().find(|step| *last == step.name) {
        Some(step) if !may_be_item => {
            Err(Diagnostic::new(format!("`{}` is a step", step.name))
                .help(format!("name it before {}", param.option())))
        }
        _ => Ok(()),
    }
}

fn from_word(wanted: &Type, word: &[u8]) -> Result<Value, Diagnostic> {
    if *wanted == Type::File && as_path(word).is_dir() {
        let error = Diagnostic::new(format!("{} is a folder, not a file", as_path(word).display()));
        return Err(error.help("name the files in it; a param that takes a folder has the type `dir`"));
    }
    if *wanted == Type::Dir && as_path(word).is_file() {
        return Err(Diagnostic::new(format!("{} is a file, not a folder", as_path(word).display())));
    }
    wanted.parse(word).map_err(|error| match wanted {
        Type::Int if Type::Float.parse(word).is_ok() => {
            error.help("write a whole number; to take fractions, the param is declared with `: float`")
        }
        _ => error,
    })
}

fn from_words(param: &Param, words: &[BString]) -> Result<Value, Diagnostic> {
    match (&param.value_type, words) {
        (_, [word]) if param.is_optional && word == "none" => Ok(Value::None),
        (Type::List(item), _) => {
            words.iter().map(|word| from_word(item, word)).collect::<Result<_, _>>().map(Value::list)
        }
        (single, [word]) => from_word(single, word),
        _ => Err(Diagnostic::new(format!("expected one value, but there are {}", words.len()))),
    }
}

fn from_node(wanted: &Type, node: &Node) -> Result<Value, Diagnostic> {
    match (wanted, node) {
        (Type::List(item), Node::List(nodes)) => {
            nodes.iter().map(|node| from_node(item, node)).collect::<Result<_, _>>().map(Value::list)
        }
        (Type::List(item), Node::Text(_) | Node::Map(_)) => Ok(Value::list(vec![from_node(item, node)?])),
        (Type::Record(fields), Node::Map(entries)) => {
            let Value::Record(untyped) = node.to_value() else { return Ok(Value::None) };
            if let Some((missing, _)) = fields.iter().find(|(name, _)| entries.iter().all(|entry| entry.key != *name)) {
                return Err(Diagnostic::new(format!("this record needs the field `{missing}`")));
            }
            let type_of = |key: &str| fields.iter().find(|(name, _)| name == key).map_or(&Type::Any, |(_, it)| it);
            let values = entries.iter().map(|entry| from_node(type_of(&entry.key), &entry.value));
            Ok(Value::record(untyped.fields.clone(), values.collect::<Result<Vec<_>, _>>()?))
        }
        (Type::Any, _) => Ok(node.to_value()),
        (_, Node::Text(text)) => from_word(wanted, text.as_bytes()),
        (_, Node::Null) => {
            Err(Diagnostic::new("this has no value").help("give one, or remove the line for the default"))
        }
        _ => Err(Diagnostic::new(format!("expected {wanted}"))),
    }
}
