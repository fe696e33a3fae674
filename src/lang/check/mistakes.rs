//! Prepares a workflow that has errors for planning, which can then find missing inputs and the like in the same pass.

use rustc_hash::FxHashSet;

use crate::lang::{Clause, Diagnostic, Expr, Op, Role, Span, Step, Workflow};

/// With more errors than this, flow looks for no further ones and makes no suggestions.
pub const MOST_MISTAKES: usize = 50;

/// Whether one of `errors` leaves it unknown what type a param has, or which files a step writes.
pub fn hide_params_or_outputs(workflow: &Workflow, errors: &[Diagnostic]) -> bool {
    let broken: FxHashSet<_> = errors.iter().filter_map(|error| error.span.as_ref().map(Span::place)).collect();
    if broken.is_empty() {
        return false;
    }
    let untyped = workflow.params.iter().map(|it| &workflow.globals[it.global]).filter(|it| it.declared.is_none());
    // Each expression comes with the step whose columns it sees.
    let mut unvisited: Vec<(Option<&Step>, &Expr)> = untyped.flat_map(|it| &it.expr).map(|expr| (None, expr)).collect();
    for step in workflow.steps.iter().filter(|step| step.with_role(Role::Output).next().is_some()) {
        let outputs = step.with_role(Role::Output).flat_map(|(_, column)| &column.expr);
        unvisited.extend(outputs.chain(step.clauses.iter().map(Clause::expr)).map(|expr| (Some(step), expr)));
    }
    let (mut seen, mut seen_steps) = (FxHashSet::default(), FxHashSet::default());
    while let Some((step, expr)) = unvisited.pop() {
        match &expr.op {
            Op::Mistake(error) if error.span.as_ref().is_some_and(|span| broken.contains(&span.place())) => {
                return true;
            }
            _ if !seen.insert(std::ptr::from_ref(expr)) => {}
            Op::Global(global) => unvisited.extend(workflow.globals[*global].expr.iter().map(|expr| (None, expr))),
            Op::Column(at) => unvisited.extend(step.iter().flat_map(|it| &it.columns[*at].expr).map(|it| (step, it))),
            Op::Step(used) if seen_steps.insert(*used) => {
                let used = &workflow.steps[*used];
                let columns = used.columns.iter().flat_map(|column| &column.expr);
                unvisited.extend(columns.chain(used.clauses.iter().map(Clause::expr)).map(|expr| (Some(used), expr)));
            }
            _ => unvisited.extend(expr.operands.iter().map(|operand| (step, operand))),
        }
    }
    false
}

/// Replaces each expression that has an error by an [`Op::Mistake`]. Evaluating that gives the same error, and no new one.
pub fn mark(workflow: &mut Workflow, errors: &[Diagnostic]) {
    for error in errors.iter().take(MOST_MISTAKES) {
        let Some(span) = &error.span else { continue };
        for global in workflow.globals.iter_mut().filter(|global| global.span == *span) {
            global.expr.iter_mut().for_each(|expr| replace(expr, error));
        }
        for column in workflow.steps.iter_mut().flat_map(|step| &mut step.columns).filter(|it| it.span == *span) {
            column.expr.iter_mut().for_each(|expr| replace(expr, error));
        }
        let globals = workflow.globals.iter_mut().filter_map(|global| global.expr.as_mut());
        let asserts = workflow.asserts.iter_mut().flat_map(|it| [&mut it.condition].into_iter().chain(&mut it.message));
        for expr in globals.chain(asserts).chain(workflow.steps.iter_mut().flat_map(|step| step.exprs_mut())) {
            mark_within(expr, span, error);
        }
    }
}

/// Replaces the smallest part of `expr` that holds `span`, or all of it if it lies in `span`.
fn mark_within(expr: &mut Expr, span: &Span, error: &Diagnostic) {
    if span.contains(&expr.span) {
        replace(expr, error);
    } else if expr.span.contains(span) {
        let holds_it = |operand: &&mut Expr| operand.span.contains(span) && operand.span != expr.span;
        let is_wrapper = expr.operands.len() == 1 && expr.operands[0].span == expr.span;
        match expr.operands.iter_mut().find(|operand| is_wrapper || holds_it(operand)) {
            Some(operand) => mark_within(operand, span, error),
            None => replace(expr, error),
        }
    }
}

fn replace(expr: &mut Expr, error: &Diagnostic) {
    (expr.op, expr.operands) = (Op::Mistake(error.clone()), Vec::new());
}
