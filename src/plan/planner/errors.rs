//! Keeps what planning finds wrong, and reports it for the tasks that the targets need, without repeating itself.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use crate::lang::{Bytes, Diagnostic, Id, SourcePosition, Span, tidy_errors};
use crate::plan::Plan;
use crate::plan::graph::SourceUse;

const MOST_AT_ONE_PLACE: usize = 3;

struct NodeError {
    node: Id,
    error: Diagnostic,
    /// Whether the message says which task it is about.
    names_task: bool,
}

#[derive(Default)]
pub struct PlanErrors {
    errors: Vec<NodeError>,
    missing: Vec<SourceUse>,
    /// The steps of which an error has kept some tasks from being made.
    cut_short: BTreeSet<usize>,
    refused_outputs: FxHashSet<Bytes>,
}

impl PlanErrors {
    pub fn add(&mut self, node: Id, error: Diagnostic) {
        self.errors.push(NodeError { node, error, names_task: false });
    }

    /// For an error whose message says which task it is about.
    pub fn add_named(&mut self, node: Id, error: Diagnostic) {
        self.errors.push(NodeError { node, error, names_task: true });
    }

    pub fn add_missing(&mut self, source: SourceUse) {
        self.missing.push(source);
    }

    pub fn note_refused_output(&mut self, path: Bytes) {
        self.refused_outputs.insert(path);
    }

    pub fn note_cut_short(&mut self, step: usize) {
        self.cut_short.insert(step);
    }

    pub fn has_cut_short(&self, step: usize) -> bool {
        self.cut_short.contains(&step)
    }

    /// Those of the nodes that are wanted by now. The others stay, in case they are wanted later.
    pub fn take(&mut self, plan: &Plan) -> Vec<Diagnostic> {
        let mut shown = ErrorsByPlace::default();
        for NodeError { node, error, names_task } in self.errors.extract_if(.., |it| plan.dag()[it.node].is_wanted) {
            let named = || if names_task { error.clone() } else { plan.in_task(node, error.clone()) };
            shown.add(error.span.as_ref(), named, |known| known.message == error.message);
        }
        let (has_errors, mut told) = (!shown.places.is_empty(), FxHashSet::default());
        for SourceUse { node, path, span } in self.missing.extract_if(.., |it| plan.dag()[it.node].is_wanted) {
            // If an error has kept it from being an output, that error is the one to tell.
            let is_cut_short = || plan.writers().likely_steps(&path).iter().any(|step| self.cut_short.contains(step));
            let is_explained = has_errors && (self.refused_outputs.contains(&path) || is_cut_short());
            if !is_explained && told.insert(path.clone()) {
                shown.add(Some(&span), || plan.in_task(node, plan.reads().missing(&path).at(&span)), |_| false);
            }
        }
        shown.finish()
    }
}

#[derive(Default)]
struct ErrorsByPlace {
    /// The errors at each place, and how many more there were.
    places: BTreeMap<Option<SourcePosition>, (Vec<Diagnostic>, usize)>,
}

impl ErrorsByPlace {
    /// `error` is made only if it will be shown.
    fn add(
        &mut self,
        span: Option<&Span>,
        error: impl FnOnce() -> Diagnostic,
        is_repeat: impl Fn(&Diagnostic) -> bool,
    ) {
        let (errors, more) = self.places.entry(span.map(Span::place)).or_default();
        if errors.iter().any(is_repeat) {
            return;
        }
        if errors.len() < MOST_AT_ONE_PLACE { errors.push(error()) } else { *more += 1 }
    }

    fn finish(self) -> Vec<Diagnostic> {
        let mut all = Vec::new();
        for (mut errors, more) in self.places.into_values() {
            if let Some(last) = errors.pop() {
                errors.push(if more > 0 { last.note(format!("and {more} more like it")) } else { last });
            }
            all.extend(errors);
        }
        tidy_errors(&mut all);
        all
    }
}
