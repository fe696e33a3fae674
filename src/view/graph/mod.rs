//! The steps and how they depend on each other, with their tasks' counts and states.

mod layout;
mod svg;

use crate::plan::{NodeState, Plan};
use crate::state::StepProgress;

pub struct Graph {
    steps: Vec<StepProgress>,
    /// From a dependency to its dependent.
    edges: Vec<(usize, usize)>,
}

/// The colours that show a step's state.
#[derive(Clone, Copy)]
struct Shade {
    name: &'static str,
    fill: &'static str,
    stroke: &'static str,
}

const DONE: Shade = Shade { name: "done", fill: "#dff3e3", stroke: "#2e8b4f" };
const RUNNING: Shade = Shade { name: "running", fill: "#dcebfb", stroke: "#2b72c4" };
const FAILED: Shade = Shade { name: "failed", fill: "#fbe0de", stroke: "#c7362c" };
const WAITING: Shade = Shade { name: "waiting", fill: "#f1f2f4", stroke: "#7d8590" };

fn shade_of(step: &StepProgress) -> Shade {
    if step.failed > 0 {
        FAILED
    } else if step.running + step.queued > 0 {
        RUNNING
    } else if step.total > 0 && step.done == step.total && !step.is_growing {
        DONE
    } else {
        WAITING
    }
}

fn caption(step: &StepProgress) -> String {
    match step.total {
        0 if step.is_growing => "tasks known later".to_owned(),
        0 => "no tasks in this run".to_owned(),
        _ => super::progress::counts(step),
    }
}

impl Graph {
    pub fn new(steps: &[StepProgress]) -> Self {
        let mut edges = Vec::new();
        for (position, step) in steps.iter().enumerate() {
            let before = step.after.iter().map(|before| *before as usize).filter(|before| *before < steps.len());
            edges.extend(before.map(|before| (before, position)));
        }
        Self { steps: steps.to_vec(), edges }
    }

    /// For a plan in which the tasks that are up to date are marked as done.
    pub fn of_plan(plan: &Plan) -> Self {
        let (before, counts) = (plan.steps_before(), plan.dag().counts.clone());
        let progress = |((step, after), counts): ((&crate::lang::Step, _), crate::plan::StepCounts)| StepProgress {
            name: step.name.clone(),
            after,
            total: counts.total(),
            done: counts.count(NodeState::Done),
            is_growing: counts.unexpanded > 0,
            ..StepProgress::default()
        };
        Self::new(&plan.workflow.steps.iter().zip(before).zip(counts).map(progress).collect::<Vec<_>>())
    }

    /// A step's name is letters, digits, `_` and `.`, so it needs no escaping here or in Mermaid.
    pub fn dot(&self) -> String {
        let mut text = "digraph flow {\n  node [shape=box, style=\"rounded,filled\", fontname=Helvetica]\n".to_owned();
        for step in &self.steps {
            let (name, caption, Shade { fill, stroke, .. }) = (&step.name, caption(step), shade_of(step));
            text += &format!("  \"{name}\" [label=\"{name}\\n{caption}\", fillcolor=\"{fill}\", color=\"{stroke}\"]\n");
        }
        for (from, to) in &self.edges {
            text += &format!("  \"{}\" -> \"{}\"\n", self.steps[*from].name, self.steps[*to].name);
        }
        text + "}\n"
    }

    pub fn mermaid(&self) -> String {
        let mut text = "flowchart TD\n".to_owned();
        // Numbers, since a step may be called `end` or `graph`.
        for (index, step) in self.steps.iter().enumerate() {
            text += &format!("  s{index}(\"{}<br>{}\"):::{}\n", step.name, caption(step), shade_of(step).name);
        }
        text.extend(self.edges.iter().map(|(from, to)| format!("  s{from} --> s{to}\n")));
        for Shade { name, fill, stroke } in [DONE, RUNNING, FAILED, WAITING] {
            text += &format!("  classDef {name} fill:{fill},stroke:{stroke},color:#1f2328\n");
        }
        text
    }
}
