//! A question about a workflow: the last run's, or one that is named, with any options of `flow run` over it.

use std::ffi::OsString;

use clap::{Arg, ArgMatches, Command, value_parser};

use super::invocation::Invocation;
use super::options::{with_file, with_shared};
use super::resume::last_invocation;
use super::{Exit, parse, usage_exit};
use crate::lang::{Diagnostic, Workflow};
use crate::launch::Launch;
use crate::plan::Plan;
use crate::state::Ledger;
use crate::view::names::Wanted;

/// The command's own options are read apart from the workflow's, so that they take no name from its params.
pub struct Query {
    pub matches: ArgMatches,
    name: String,
    file: Option<OsString>,
    options: Vec<OsString>,
}

pub fn run_options() -> Arg {
    let options = Arg::new("options").value_name("RUN OPTIONS").num_args(0..).allow_hyphen_values(true);
    options.value_parser(value_parser!(OsString)).help("Params and options, as for `flow run`. They come last")
}

pub fn subject(help: &'static str) -> Arg {
    Arg::new("task").value_name("TASK").required(true).value_parser(value_parser!(OsString)).help(help)
}

impl Query {
    /// `Err` is the command's end.
    pub fn parse(command: Command, arguments: &[OsString]) -> Result<Self, Exit> {
        let mut arguments = arguments.to_vec();
        let is_workflow =
            |word: &OsString| word.as_encoded_bytes().ends_with(b".flow") && !word.as_encoded_bytes().starts_with(b"-");
        let file = arguments.iter().position(is_workflow).map(|position| arguments.remove(position));
        let name = command.get_name().to_owned();
        let matches = parse(command, &arguments).map_err(|error| usage_exit(&error))?;
        let options = matches.get_many::<OsString>("options").into_iter().flatten().cloned().collect();
        Ok(Self { matches, name, file, options })
    }

    /// What was typed as the [`subject`].
    pub fn wanted(&self) -> Wanted {
        Wanted::new(self.matches.get_one::<OsString>("task").map_or(b"", |typed| typed.as_encoded_bytes()))
    }

    pub fn is_of_last_run(&self) -> bool {
        self.file.is_none() && self.options.is_empty()
    }

    /// What a run would start from now.
    pub fn launch(&self) -> Result<Launch, Exit> {
        let command = Command::new(self.name.clone());
        let invocation = match &self.file {
            Some(file) => {
                let arguments = [std::slice::from_ref(file), &self.options].concat();
                Invocation::parse(with_shared(with_file(command)), &arguments)?
            }
            None => last_invocation(with_shared(command), &self.options)?,
        };
        invocation.launch(Ledger::load).map_err(Err)
    }
}

/// The last run's tasks as the workflow has them now, unless it can no longer be planned. Their states say nothing.
pub fn last_plan() -> Option<Plan> {
    plan_of(&last_invocation(with_shared(Command::new("resume")), &[]).ok()?, false).ok()
}

/// As [`last_plan`], in which the tasks that are up to date are done.
pub fn last_plan_judged() -> Option<Plan> {
    plan_of(&last_invocation(with_shared(Command::new("resume")), &[]).ok()?, true).ok()
}

/// For a workflow's file, with the options of a run.
pub fn plan_for(arguments: &[OsString]) -> Result<Plan, Exit> {
    let invocation = Invocation::parse(with_shared(with_file(Command::new("clean"))), arguments)?;
    Ok(invocation.launch(Ledger::load).map_err(Err)?.plan)
}

fn plan_of(invocation: &Invocation, judges: bool) -> Result<Plan, Vec<Diagnostic>> {
    let (workflow, errors) = Workflow::load_despite_errors(&invocation.file)?;
    let plan = invocation.setup.plan(workflow, errors)?;
    // Looking at every output is only worth its time where that makes further tasks known.
    if !judges && (0..plan.workflow.steps.len()).all(|step| plan.values.is_expanded(step)) {
        return Ok(plan);
    }
    Ok(invocation.setup.check(plan, Ledger::load()?)?.plan)
}
