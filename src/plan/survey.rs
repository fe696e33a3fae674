//! The one walk over a task that finds its placeholders' values and the files that it uses.
//! Dependencies, the fingerprint and the reason for a rerun all come from it.

use std::rc::Rc;

use super::{Plan, branches};
use crate::config::SettingValues;
use crate::lang::eval::Answer;
use crate::lang::{Binary, Bytes, Expr, Function, Id, List, Op, Role, RuntimeVariable, Setting, Span, Value};
use crate::record::{Digest, STATE_FOLDER, TMP_PLACEHOLDER};

/// How a task uses a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// Declared as an input, or a file in a placeholder: it must exist.
    Input,
    Placeholder,
    /// Inside a text, or a folder in a placeholder that no earlier step fills: it counts only if a step writes it.
    Mention,
    /// In a branch that the task's resources may choose: it counts if a step writes it, or if it is there.
    Possible,
}

impl Use {
    pub fn is_required(self) -> bool {
        matches!(self, Use::Input | Use::Placeholder)
    }
}

/// What a value holds that a task may depend on.
pub enum Part {
    Path(Bytes, Use),
    /// A long list, which is dealt with once however many tasks use it.
    Shared(Rc<List>, Use),
}

#[derive(Default)]
pub struct Survey<'a> {
    /// With stand-ins for resources, which are no part of what a task computes.
    pub placeholders: Vec<Value>,
    pub parts: Vec<(Part, &'a Span)>,
    /// For each placeholder that uses a resource, all else that its value may come from.
    pub branches: Vec<(Digest, &'a Span)>,
    /// The files in those branches, and the ones that its outputs' paths are made from.
    pub further_parts: Vec<(Part, &'a Span)>,
}

/// Values that no arithmetic is likely to trip over.
fn stand_in(fact: RuntimeVariable, settings: &SettingValues) -> Value {
    match fact {
        RuntimeVariable::Setting(setting) if setting.is_software() => settings.get(setting).clone(),
        RuntimeVariable::Setting(Setting::Mem | Setting::MemPerRank) => Value::Size(1 << 40),
        RuntimeVariable::Setting(Setting::Walltime) => Value::Duration(1 << 24),
        RuntimeVariable::Setting(setting) if setting.is_flag() => Value::Bool(false),
        RuntimeVariable::Setting(Setting::Executor | Setting::Queue | Setting::Account | Setting::Constraint) => {
            Value::text("x")
        }
        RuntimeVariable::Setting(Setting::Options | Setting::Nodelist) | RuntimeVariable::Mpirun => {
            Value::list(vec![Value::text("x")])
        }
        RuntimeVariable::Setting(_) => Value::Int(16),
        RuntimeVariable::Attempt => Value::Int(1),
        RuntimeVariable::Tmp => Value::phrase(TMP_PLACEHOLDER, Vec::new()),
        RuntimeVariable::Checkpoint => Value::phrase(STATE_FOLDER, Vec::new()),
    }
}

impl Plan {
    pub fn survey(&self, task: Id, settings: &SettingValues) -> Answer<Survey<'_>> {
        let index = self.ask_for(task);
        let step = &self.workflow.steps[index];
        let mut survey = Survey::default();
        for (index, column) in step.with_role(Role::Input) {
            self.parts_of(&self.values.column(task, index)?, Use::Input, &mut |part| {
                survey.parts.push((part, &column.span))
            })?;
        }
        for placeholder in &step.script.placeholders {
            let value = match self.values.value(&placeholder.expr, Some(task), Some(&|fact| stand_in(fact, settings))) {
                // Such as a list indexed by `numThreads`: the real value decides, when the task is rendered.
                Err(crate::lang::eval::Halt::Fault(_)) if placeholder.uses_runtime_variables => {
                    Value::text(placeholder.span.text())
                }
                answer => answer?,
            };
            let (first, first_further) = (survey.parts.len(), survey.further_parts.len());
            self.parts_of(&value, Use::Placeholder, &mut |part| survey.parts.push((part, &placeholder.expr.span)))?;
            survey.placeholders.push(value);
            if placeholder.uses_runtime_variables {
                let (digest, values) = branches::of(self, task, &placeholder.expr)?;
                survey.branches.push((digest, &placeholder.span));
                for value in &values {
                    self.parts_of(value, Use::Possible, &mut |part| {
                        survey.further_parts.push((part, &placeholder.expr.span))
                    })?;
                }
                // A path that is made from a stand-in, as by `file("db{{numThreads}}")`, need not exist.
                for (part, _) in &mut survey.parts[first..] {
                    let Part::Path(path, how @ Use::Placeholder) = part else { continue };
                    let is_it = |(other, _): &(Part, _)| !matches!(other, Part::Path(other, _) if other != path);
                    if !survey.further_parts[first_further..].iter().any(is_it) {
                        *how = Use::Possible;
                    }
                }
            }
        }
        for (_, column) in step.with_role(Role::Output).filter(|_| !step.uses.is_empty()) {
            for expr in column.expr.iter() {
                self.origins_of(task, expr, &mut |part| survey.further_parts.push((part, &column.span)))?;
            }
        }
        for setting in [Setting::Conda, Setting::Container, Setting::Env, Setting::Workdir] {
            let (value, span) = (settings.get(setting), self.settings[index].span(setting).unwrap_or(&step.span));
            match value.bytes().filter(|path| is_file_of(setting, path)) {
                Some(path) => survey.parts.push((Part::Path(self.project.root.normal(path), Use::Input), span)),
                None => self.parts_of(value, Use::Mention, &mut |part| survey.parts.push((part, span)))?,
            }
        }
        Ok(survey)
    }

    /// Every file that the task is declared to depend on.
    pub fn uses(&self, task: Id) -> Answer<Vec<Bytes>> {
        let mut paths = Vec::new();
        let survey = self.survey(task, &self.settled(task)?.values)?;
        for (part, _) in survey.parts.into_iter().chain(survey.further_parts) {
            match part {
                Part::Path(path, how) => paths.push((path, how)),
                Part::Shared(list, how) => paths.extend(self.paths_of(&list, how)?),
            }
        }
        let (outputs, mut seen) = (self.all_outputs(), rustc_hash::FxHashSet::default());
        paths.retain(|(path, how)| outputs.covering(path).map_or(how.is_required(), |output| output.task != task));
        Ok(paths.into_iter().map(|(path, _)| path).filter(|path| seen.insert(path.clone())).collect())
    }

    /// The files that an output's path is made from, as `genome.fa` in `fileset(genome.fa, [".bwt"])`.
    fn origins_of(&self, task: Id, output: &Expr, found: &mut dyn FnMut(Part)) -> Answer<()> {
        use Function::{Dir, File, Fileset, OptionalOutput, Temp};
        let (step, value_of) = (self.values.step_of(task), |expr| self.values.value(expr, Some(task), None));
        let (mut unvisited, mut named) = (vec![output], Vec::new());
        while let Some(expr) = unvisited.pop() {
            let definition = match expr.op {
                Op::Column(column) => step.columns[column].expr.as_ref(),
                Op::Global(global) if self.workflow.params.iter().all(|param| param.global != global) => {
                    self.workflow.globals[global].expr.as_ref()
                }
                _ => None,
            };
            match (&expr.op, &expr.operands[..], definition) {
                (Op::Literal(_), ..) => {}
                (.., Some(definition)) if named.contains(&std::ptr::from_ref(definition)) => {}
                (.., Some(definition)) => {
                    named.push(std::ptr::from_ref(definition));
                    unvisited.push(definition);
                }
                // The values of these have forgotten where their paths came from.
                (Op::Apply(Dir | File | Fileset | OptionalOutput | Temp) | Op::Binary(Binary::Divide), parts, _)
                | (Op::List | Op::Text, parts, _) => unvisited.extend(parts),
                (Op::If, [condition, then, otherwise], _) => {
                    unvisited.push(if matches!(value_of(condition)?, Value::Bool(true)) { then } else { otherwise });
                }
                _ => self.parts_of(&value_of(expr)?, Use::Mention, found)?,
            }
        }
        Ok(())
    }

    pub fn parts_of(&self, value: &Value, how: Use, found: &mut dyn FnMut(Part)) -> Answer<()> {
        let mut is_cut = false;
        if let Value::Traced(traced) = value {
            is_cut = !traced.cut_from.is_empty();
            traced.cut_from.iter().try_for_each(|source| self.parts_of(source, Use::Mention, found))?;
        }
        let mut path = |path: &Bytes, how| found(Part::Path(self.project.root.normal(path), how));
        match value.plain() {
            Value::File(file) => path(file, how),
            // Such as parent(a.bam), which stands for that file and not for all beside it.
            Value::Dir(folder) if is_cut && how == Use::Placeholder => path(folder, Use::Mention),
            Value::Dir(folder) => path(folder, self.use_of_folder(&self.project.root.normal(folder), how)?),
            Value::Fileset(set) => set.members.iter().for_each(|member| path(member, how)),
            Value::Phrase(phrase) => {
                // Such as "{{a.bam}}.bai", which another step may write.
                if phrase.path_starts == [0] && !phrase.text.is_empty() {
                    path(&phrase.text, Use::Mention);
                }
                self.parts_of(&Value::List(phrase.files.clone()), Use::Mention, found)?;
            }
            Value::Listfile(listfile) => {
                let how = if how == Use::Possible { how } else { Use::Placeholder };
                self.parts_of(&Value::List(listfile.items.clone()), how, found)?;
            }
            Value::List(list) if list.cache().is_some() => found(Part::Shared(list.clone(), how)),
            Value::List(list) => list.items.iter().try_for_each(|item| self.parts_of(item, how, found))?,
            Value::Rows(_) => self.parts_of(&Value::List(self.values.list(value)?), how, found)?,
            Value::Record(record) => record.values.iter().try_for_each(|field| self.parts_of(field, how, found))?,
            Value::Row(_) => {
                let fields = self.values.as_record(value)?.unwrap_or_default();
                fields.iter().try_for_each(|(_, field)| self.parts_of(field, how, found))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Every path in a shared list, at any depth.
    pub fn paths_of(&self, list: &List, how: Use) -> Answer<Vec<(Bytes, Use)>> {
        let (mut paths, mut inner) = (Vec::with_capacity(list.items.len()), Vec::new());
        for item in &list.items {
            self.parts_of(item, how, &mut |part| match part {
                Part::Path(path, how) => paths.push((path, how)),
                Part::Shared(list, how) => inner.push((list, how)),
            })?;
        }
        for (list, how) in inner {
            paths.extend(self.paths_of(&list, how)?);
        }
        Ok(paths)
    }
}

/// Whether a software setting names a file, whose content then decides the task's result too.
pub fn is_file_of(setting: Setting, value: &[u8]) -> bool {
    use bstr::ByteSlice;
    match setting {
        Setting::Conda => value.ends_with(b".yml") || value.ends_with(b".yaml"),
        Setting::Container => !value.contains_str("://"),
        _ => false,
    }
}
