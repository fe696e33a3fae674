//! Which of its sources decides each setting of a step.

use std::fmt;

use flow_executors::Kind;

use super::Config;
use crate::lang::eval::{Answer, Evaluator};
use crate::lang::{Diagnostic, Expr, Id, RuntimeVariable, Setting, Span, Value, Workflow};
use crate::record::TMP_PLACEHOLDER;

/// Weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    ConfigDefaults,
    TopLevel,
    Step,
    ConfigSteps,
    Option,
    Set,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::ConfigDefaults => "config",
            Self::TopLevel => "top level",
            Self::Step => "step",
            Self::ConfigSteps => "config steps",
            Self::Option => "option",
            Self::Set => "--set",
        })
    }
}

/// Settings from the command line.
#[derive(Clone, Debug, Default)]
pub struct Overrides(Vec<Override>);

#[derive(Clone, Debug)]
struct Override {
    /// `None`: every step.
    step: Option<String>,
    setting: Setting,
    typed: Vec<u8>,
    value: Value,
}

impl Overrides {
    /// Replaces an earlier value for the same step and setting.
    pub fn set(&mut self, step: Option<String>, setting: Setting, typed: &[u8]) -> Result<(), Diagnostic> {
        let value = setting.accept(Value::text(typed))?;
        self.0.retain(|earlier| (&earlier.step, earlier.setting) != (&step, setting));
        self.0.push(Override { step, setting, typed: typed.to_vec(), value });
        Ok(())
    }

    pub fn as_typed(&self) -> impl Iterator<Item = (Option<&str>, Setting, &[u8])> {
        self.0.iter().map(|given| (given.step.as_deref(), given.setting, &given.typed[..]))
    }

    pub fn executor(&self) -> Option<Kind> {
        self.0.iter().find(|it| it.step.is_none() && it.setting == Setting::Executor).and_then(|it| kind_of(&it.value))
    }
}

pub(super) fn kind_of(value: &Value) -> Option<Kind> {
    value.to_string().parse().ok()
}

#[derive(Clone, Debug)]
pub struct Chosen {
    pub setting: Setting,
    pub origin: Origin,
    given: Given,
}

#[derive(Clone, Debug)]
enum Given {
    Value(Value),
    Expr(Expr),
}

/// The settings that are set for a step, in the order of [`Setting`].
#[derive(Clone, Debug, Default)]
pub struct StepSettings {
    pub chosen: Vec<Chosen>,
    /// The step's own values that an option replaced.
    pub overridden: Vec<(Setting, Expr)>,
}

/// One task's settings.
#[derive(Clone, Debug, Default)]
pub struct SettingValues(Vec<(Setting, Value)>);

impl SettingValues {
    pub fn get(&self, setting: Setting) -> &Value {
        self.0.iter().find(|(known, _)| *known == setting).map_or(&Value::None, |(_, value)| value)
    }

    pub fn number(&self, setting: Setting) -> Option<u64> {
        match self.get(setting) {
            Value::Int(number) => u64::try_from(*number).ok(),
            Value::Size(amount) | Value::Duration(amount) => Some(*amount),
            _ => None,
        }
    }

    pub fn count(&self, setting: Setting) -> Option<u32> {
        self.number(setting).and_then(|number| u32::try_from(number).ok())
    }

    pub fn flag(&self, setting: Setting) -> bool {
        matches!(self.get(setting), Value::Bool(true))
    }

    pub fn word(&self, setting: Setting) -> Option<String> {
        self.get(setting).bytes().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn items(&self, setting: Setting) -> &[Value] {
        if let Value::List(list) = self.get(setting) { &list.items } else { &[] }
    }

    pub fn words(&self, setting: Setting) -> Vec<String> {
        self.items(setting).iter().map(Value::to_string).collect()
    }

    /// As an expression sees it: with the default, where there is one.
    pub fn or_default(&self, setting: Setting) -> Value {
        use Setting::*;
        match (self.get(setting), setting) {
            (Value::None, NumThreads | Ranks | Nodes | TrunkWorkers) => Value::Int(1),
            (Value::None, Gpus | Retries) => Value::Int(0),
            (value, _) => value.clone(),
        }
    }
}

impl StepSettings {
    /// One for each step of the workflow.
    pub fn choose(
        workflow: &Workflow,
        config: &Config,
        overrides: &Overrides,
        errors: &mut Vec<Diagnostic>,
    ) -> Vec<Self> {
        let mut all = vec![Self::default(); workflow.steps.len()];
        let mut offer = |step: usize, setting: Setting, origin: Origin, given: Given| {
            all[step].offer(Chosen { setting, origin, given });
        };
        for (index, step) in workflow.steps.iter().enumerate() {
            for (setting, value) in &config.defaults {
                offer(index, *setting, Origin::ConfigDefaults, Given::Value(value.clone()));
            }
            for written in &step.settings {
                let origin = if written.is_own { Origin::Step } else { Origin::TopLevel };
                offer(index, written.setting, origin, Given::Expr(written.expr.clone()));
            }
        }
        for entry in &config.steps {
            match (workflow.step_named(&entry.name), &entry.span) {
                (Ok(step), _) => entry.settings.iter().for_each(|(setting, value)| {
                    offer(step, *setting, Origin::ConfigSteps, Given::Value(value.clone()));
                }),
                (Err(error), span) => errors.extend(span.as_ref().map(|span| error.at(span))),
            }
        }
        for step in 0..workflow.steps.len() {
            for Override { setting, value, .. } in overrides.0.iter().filter(|given| given.step.is_none()) {
                offer(step, *setting, Origin::Option, Given::Value(value.clone()));
            }
        }
        for Override { step, setting, value, .. } in &overrides.0 {
            let Some(name) = step else { continue };
            match workflow.step_named(name) {
                Ok(step) => offer(step, *setting, Origin::Set, Given::Value(value.clone())),
                Err(error) => errors.push(error.note(format!("in --set {name}.{}", setting.name()))),
            }
        }
        for (step, settings) in workflow.steps.iter().zip(&mut all) {
            errors.extend(settings.choose_between_memories().err().map(|error| error.at(&step.span)));
            settings.chosen.sort_by_key(|chosen| chosen.setting);
        }
        all
    }

    /// Offers come weakest first.
    fn offer(&mut self, stronger: Chosen) {
        let Some(known) = self.chosen.iter_mut().find(|chosen| chosen.setting == stronger.setting) else {
            return self.chosen.push(stronger);
        };
        if stronger.origin == Origin::Option && matches!(known.origin, Origin::Step | Origin::ConfigSteps) {
            // `--executor slurm` chooses the cluster; it does not send a step there that was kept beside the manager.
            if known.setting == Setting::Executor && known.literal().and_then(kind_of) == Some(Kind::Local) {
                return;
            }
            if let Given::Expr(own) = &known.given {
                self.overridden.push((known.setting, own.clone()));
            }
        }
        *known = stronger;
    }

    fn choose_between_memories(&mut self) -> Result<(), Diagnostic> {
        let (Some(total), Some(each)) = (self.origin(Setting::Mem), self.origin(Setting::MemPerRank)) else {
            return Ok(());
        };
        if total == each {
            return Err(Diagnostic::new("`mem` and `mem_per_rank` are both set, in the same place").help("keep one"));
        }
        let weaker = if total < each { Setting::Mem } else { Setting::MemPerRank };
        self.chosen.retain(|chosen| chosen.setting != weaker);
        Ok(())
    }

    pub fn origin(&self, setting: Setting) -> Option<Origin> {
        self.chosen.iter().find(|chosen| chosen.setting == setting).map(|chosen| chosen.origin)
    }

    /// Where the workflow sets it, if that is what counts.
    pub fn span(&self, setting: Setting) -> Option<&Span> {
        self.chosen.iter().find_map(|chosen| match &chosen.given {
            Given::Expr(expr) if chosen.setting == setting => Some(&expr.span),
            _ => None,
        })
    }

    /// Whether all of the step's tasks have the same values.
    pub fn are_uniform(&self) -> bool {
        !self.chosen.iter().any(Chosen::varies)
    }

    /// `row` may be `None` if they [are uniform](StepSettings::are_uniform).
    pub fn values(&self, evaluator: &Evaluator, row: Option<Id>) -> Answer<SettingValues> {
        let mut values = SettingValues::default();
        for Chosen { setting, given, .. } in &self.chosen {
            let value = match given {
                Given::Value(value) if *setting == Setting::Workdir && value.to_string() == "tmp" => {
                    Value::phrase(TMP_PLACEHOLDER, Vec::new())
                }
                Given::Value(value) => value.clone(),
                Given::Expr(expr) => {
                    let earlier = |fact| match fact {
                        RuntimeVariable::Setting(setting) => values.or_default(setting),
                        _ => Value::phrase(TMP_PLACEHOLDER, Vec::new()),
                    };
                    setting.accept(evaluator.value(expr, row, Some(&earlier))?).map_err(|error| error.at(&expr.span))?
                }
            };
            values.0.push((*setting, value));
        }
        Ok(values)
    }
}

impl Chosen {
    fn literal(&self) -> Option<&Value> {
        match &self.given {
            Given::Value(value) | Given::Expr(Expr { op: crate::lang::Op::Literal(value), .. }) => Some(value),
            Given::Expr(_) => None,
        }
    }

    /// Whether it depends on the task.
    pub fn varies(&self) -> bool {
        matches!(&self.given, Given::Expr(expr) if expr.any(&mut |op| matches!(op, crate::lang::Op::Column(_))))
    }
}
