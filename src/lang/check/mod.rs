//! From statements to a [`Workflow`]: every mistake that shows without reading any data.

mod calls;
mod here_documents;
mod hoist;
mod mistakes;
mod modules;
mod names;
mod operators;
mod steps;
mod typing;

use std::path::Path;

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;

pub use mistakes::MOST_MISTAKES;

use super::{Diagnostic, Expr, Op, Workflow, parse, read_source, tidy_errors};

impl Workflow {
    /// Reads and checks a workflow's file, and those that it imports.
    pub fn load(path: &Path) -> Result<Workflow, Vec<Diagnostic>> {
        match Self::load_despite_errors(path)? {
            (workflow, errors) if errors.is_empty() => Ok(workflow),
            (_, errors) => Err(errors),
        }
    }

    /// Fails only if the text can't be parsed. Otherwise the workflow's params and steps are known even if it has
    /// errors, so that options and configs can be checked in the same pass.
    pub fn load_despite_errors(path: &Path) -> Result<(Workflow, Vec<Diagnostic>), Vec<Diagnostic>> {
        let source = read_source(path)?;
        let (mut workflow, mut errors) = modules::resolve(path, &source)?;
        workflow.about = parse::opening_comment(&source);
        note_uses(&mut workflow);
        workflow.order = order_of_steps(&workflow);
        errors.extend(typing::check(&mut workflow));
        tidy_errors(&mut errors);
        mistakes::mark(&mut workflow, &errors);
        hoist::constants(&mut workflow);
        Ok((workflow, errors))
    }
}

fn note_uses(workflow: &mut Workflow) {
    let Workflow { steps, globals, params, .. } = workflow;
    for step in steps {
        let (mut uses, mut fields) = (Vec::new(), Vec::new());
        let mut reached = rustc_hash::FxHashSet::default();
        let mut unvisited: Vec<&Expr> = step.exprs().collect();
        while let Some(expr) = unvisited.pop() {
            match &expr.op {
                Op::Step(used) => uses.push(*used),
                Op::Field(name) => fields.push(name.text.clone()),
                Op::Global(global) if reached.insert(*global) => unvisited.extend(&globals[*global].expr),
                _ => {}
            }
            unvisited.extend(&expr.operands);
        }
        uses.sort_unstable();
        uses.dedup();
        step.params = (0..params.len()).filter(|param| reached.contains(&params[*param].global)).collect();
        (step.uses, step.fields) = (uses, fields);
    }
}

fn order_of_steps(workflow: &Workflow) -> Vec<usize> {
    let mut graph = DiGraph::<(), ()>::new();
    let nodes: Vec<NodeIndex> = workflow.steps.iter().map(|_| graph.add_node(())).collect();
    for (step, node) in workflow.steps.iter().zip(&nodes) {
        graph.extend_with_edges(step.uses.iter().map(|used| (*node, nodes[*used])));
    }
    let mut order = Vec::new();
    let mut search = DfsPostOrder::empty(&graph);
    for node in nodes {
        search.move_to(node);
        order.extend(std::iter::from_fn(|| search.next(&graph)).map(NodeIndex::index));
    }
    order
}
