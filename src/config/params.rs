//! The values that a user gives to a workflow's params.

use std::path::{Path, PathBuf};

use super::yaml::{self, Node};
use crate::lang::{Diagnostic, Param, Setting, Type, Value, Workflow};

/// From `--name value...` or `--set name=value`.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub name: String,
    pub words: Vec<Vec<u8>>,
}

fn find(workflow: &Workflow, name: &str) -> Result<usize, Diagnostic> {
    let spelled = name.replace('-', "_");
    workflow.params.iter().position(|param| param.name == spelled).ok_or_else(|| {
        let error = Diagnostic::new(format!("the workflow has no param `{name}`"));
        match Setting::named(&spelled) {
            Some(_) => error.help(format!("it is a setting: write --{name}, or put it in config.yml")),
            None => error.suggest(&spelled, workflow.params.iter().map(|param| &param.name)),
        }
    })
}

/// Each value with its param's index. Later ones are stronger, and assignments are stronger than files.
pub fn bind_params(
    workflow: &Workflow,
    files: &[PathBuf],
    assignments: &[Assignment],
    errors: &mut Vec<Diagnostic>,
) -> Vec<(usize, Value)> {
    let from_files = files.iter().flat_map(|path| from_file(workflow, path));
    let assigned = assignments.iter().map(|assignment| {
        let index = find(workflow, &assignment.name)?;
        let param = &workflow.params[index];
        let value = from_words(param, &assignment.words);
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

fn from_words(param: &Param, words: &[Vec<u8>]) -> Result<Value, Diagnostic> {
    match (&param.value_type, words) {
        (_, [word]) if param.is_optional && word == b"none" => Ok(Value::None),
        (Type::List(item), _) => words.iter().map(|word| item.parse(word)).collect::<Result<_, _>>().map(Value::list),
        (single, [word]) => single.parse(word),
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
        (_, Node::Text(text)) => wanted.parse(text.as_bytes()),
        _ => Err(Diagnostic::new(format!("expected {wanted}"))),
    }
}
