//! Top-level statements, and the folding of imports into one workflow.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::names::{Meaning, Namespace, Resolver};
use super::steps;
use crate::lang::expr::Name;
use crate::lang::parse::{Statement, parse};
use crate::lang::workflow::{Global, StepSetting};
use crate::lang::{Assert, Diagnostic, Expr, LARGEST_SOURCE, Op, Param, Source, Type, Value, Workflow, read_source};

const MOST_IMPORTS: usize = 10_000;
const DEEPEST_IMPORT: usize = 32;

/// One file, as imported once.
struct Module {
    prefix: String,
    statements: Vec<Statement>,
}

#[derive(Default)]
struct Loader {
    workflow: Workflow,
    /// Each has the index of its namespace.
    modules: Vec<Module>,
    namespaces: Vec<Namespace>,
    step_count: usize,
    /// Of all files so far, each as often as it was imported.
    length: u64,
    importing: Vec<PathBuf>,
    errors: Vec<Diagnostic>,
}

pub fn resolve(path: &Path, source: &Rc<Source>) -> Result<(Workflow, Vec<Diagnostic>), Vec<Diagnostic>> {
    let mut loader = Loader::default();
    loader.declare(path, source, String::new())?;
    let mut numbered_steps = Vec::new();
    // Imported files first, so that their importer's arguments replace their defaults.
    for (index, module) in std::mem::take(&mut loader.modules).into_iter().enumerate().rev() {
        numbered_steps.extend(loader.define(index, module));
    }
    numbered_steps.sort_by_key(|(number, _)| *number);
    let Loader { mut workflow, mut errors, .. } = loader;
    workflow.steps = numbered_steps.into_iter().map(|(_, step)| step).collect();
    if workflow.steps.is_empty() && errors.is_empty() {
        errors.push(Diagnostic::new(format!("{} has no step", source.path)).help("add one, as `step name:`"));
    }
    if workflow.default_targets.is_empty() {
        workflow.default_targets = (0..workflow.steps.len()).collect();
    }
    Ok((workflow, errors))
}

/// The folder of a workflow's file: relative where it can be, so that the project can be moved.
fn folder_of(path: &Path) -> Value {
    let folder = path.parent().unwrap_or(path);
    let folder = std::env::current_dir().ok().and_then(|root| folder.strip_prefix(root).ok()).unwrap_or(folder);
    Value::Dir(if folder.as_os_str().is_empty() { b"." } else { folder.as_os_str().as_bytes() }.into())
}

impl Loader {
    /// Gives every top-level name of a file its meaning, so that statements may come in any order.
    fn declare(&mut self, path: &Path, source: &Rc<Source>, prefix: String) -> Result<usize, Vec<Diagnostic>> {
        self.length += source.text.len() as u64;
        let mut statements = parse(source)?;
        let index = self.modules.len();
        self.workflow.sources.push(source.clone());
        self.modules.push(Module { prefix: prefix.clone(), statements: Vec::new() });
        self.namespaces.push(Namespace { names: FxHashMap::default(), here: folder_of(path), params: Vec::new() });
        self.importing.push(path.canonicalize().unwrap_or_default());

        let mut unparsed = Vec::new();
        statements.retain(|statement| {
            let (Statement::Param { name, .. }
            | Statement::Column { name: Some(name), .. }
            | Statement::Step { name, .. }
            | Statement::Import { alias: name, .. }) = statement
            else {
                return true;
            };
            if let Err(error) = self.namespaces[index].check_free(name) {
                self.errors.push(error);
                return false;
            }
            let meaning = match statement {
                Statement::Step { .. } => {
                    self.step_count += 1;
                    Meaning::Step(self.step_count - 1)
                }
                Statement::Import { path: imported, .. } => {
                    match self.import(path, imported, format!("{prefix}{}.", name.text)) {
                        Ok(module) => Meaning::Module(module),
                        Err(errors) => {
                            unparsed.extend(errors);
                            return false;
                        }
                    }
                }
                _ => {
                    self.workflow.globals.push(Global { span: name.span.clone(), declared: None, expr: None });
                    Meaning::Global(self.workflow.globals.len() - 1)
                }
            };
            if let (Statement::Param { .. }, Meaning::Global(global)) = (statement, meaning) {
                self.namespaces[index].params.push((name.text.clone(), global));
            }
            self.namespaces[index].names.insert(name.text.clone(), meaning);
            true
        });
        self.importing.pop();
        self.modules[index].statements = statements;
        crate::lang::tidy_errors(&mut unparsed);
        if unparsed.is_empty() { Ok(index) } else { Err(unparsed) }
    }

    fn import(&mut self, importer: &Path, written: &Name, prefix: String) -> Result<usize, Vec<Diagnostic>> {
        let path = importer.with_file_name("").join(&written.text);
        if path.canonicalize().is_ok_and(|real| self.importing.contains(&real)) {
            let error = written.span.error(format!("{} imports itself", path.display()));
            return Err(error.help("move what the files share into a third").into());
        }
        let is_too_long = self.length > LARGEST_SOURCE;
        if is_too_long || self.modules.len() >= MOST_IMPORTS || self.importing.len() >= DEEPEST_IMPORT {
            let limits =
                format!("a workflow may have {MOST_IMPORTS} imports, nested {DEEPEST_IMPORT} deep, of 16M in all");
            return Err(written.span.error("too many imports").help(limits).into());
        }
        let relative = "an import's path starts at the folder of the file that imports it";
        let source = read_source(&path).map_err(|error| error.at(&written.span).note(relative))?;
        self.declare(&path, &source, prefix)
    }

    fn define(&mut self, index: usize, module: Module) -> Vec<(usize, crate::lang::Step)> {
        let Self { workflow, namespaces, errors, .. } = self;
        let mut resolver = Resolver::new(namespaces, index, errors);
        let meaning = |name: &Name| namespaces[index].names.get(&name.text).copied();
        let mut defaults: Vec<StepSetting> = Vec::new();
        let mut bodies = Vec::new();
        for statement in module.statements {
            match statement {
                Statement::Param { name, declared, is_optional, default, help } => {
                    let Some(Meaning::Global(global)) = meaning(&name) else { continue };
                    let is_none = |expr: &Expr| matches!(expr.op, Op::Literal(Value::None));
                    let is_optional = is_optional || default.as_ref().is_some_and(is_none);
                    let written = default.as_ref().map(|default| default.span.text().to_owned());
                    let default = default.or_else(|| is_optional.then(|| Expr::literal(Value::None, &name.span)));
                    workflow.globals[global].expr = default.map(|default| resolver.value(default));
                    workflow.globals[global].declared = declared;
                    if index == 0 {
                        let (name, span, value_type) = (name.text, name.span, Type::Any);
                        workflow.params.push(Param {
                            name,
                            span,
                            global,
                            value_type,
                            is_optional,
                            default: written,
                            help,
                        });
                    }
                }
                Statement::Column { name: Some(name), expr, .. } => {
                    let Some(Meaning::Global(global)) = meaning(&name) else { continue };
                    workflow.globals[global].expr = Some(resolver.value(expr));
                }
                Statement::Import { alias, arguments, .. } => {
                    let Some(Meaning::Module(imported)) = meaning(&alias) else { continue };
                    bind(workflow, &mut resolver, &namespaces[imported], &alias, arguments);
                }
                Statement::Assert(Assert { condition, message }) => workflow.asserts.push(Assert {
                    condition: resolver.value(condition),
                    message: message.map(|message| resolver.value(message)),
                }),
                Statement::Default(targets) => {
                    let targets: Vec<usize> = targets.iter().flat_map(|target| resolver.steps_named(target)).collect();
                    workflow.default_targets.extend(targets.into_iter().filter(|_| index == 0));
                }
                Statement::Setting(name, expr) => steps::add_setting(&mut resolver, &mut defaults, &name, expr, false),
                Statement::Step { name, body } => bodies.push((name, body)),
                _ => {}
            }
        }
        let define_step = |(name, body): (Name, Vec<Statement>)| {
            let Meaning::Step(number) = meaning(&name)? else { return None };
            let name = Name { text: format!("{}{}", module.prefix, name.text), ..name };
            Some((number, steps::define(&mut resolver, name, body, defaults.clone())))
        };
        bodies.into_iter().filter_map(define_step).collect()
    }
}

/// Gives an imported file's params their values.
fn bind(
    workflow: &mut Workflow,
    resolver: &mut Resolver,
    imported: &Namespace,
    alias: &Name,
    arguments: Vec<(Option<Name>, Expr)>,
) {
    for (name, expr) in arguments {
        let Some(name) = name else {
            resolver.report(expr.span.error("this argument has no name").help("write param = value"));
            continue;
        };
        match imported.params.iter().find(|(param, _)| *param == name.text) {
            Some((_, global)) => workflow.globals[*global].expr = Some(resolver.value(expr)),
            None => {
                let error = name.span.error(format!("the imported file has no param `{}`", name.text));
                resolver.report(error.suggest(&name.text, imported.params.iter().map(|(param, _)| param)));
            }
        }
    }
    for (param, global) in &imported.params {
        if workflow.globals[*global].expr.is_none() {
            let error = alias.span.error(format!("the imported file needs a value for `{param}`"));
            let error = error.help(format!("write as {}({param} = ...)", alias.text));
            workflow.globals[*global].expr =
                Some(Expr::new(Op::Mistake(error.clone()), Vec::new(), alias.span.clone()));
            resolver.report(error);
        }
    }
}
