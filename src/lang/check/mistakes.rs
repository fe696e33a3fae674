//! Marks the expressions that errors were found in. Evaluating one gives that same error again and no new one,
//! so a workflow with a mistake can still be planned, to find missing inputs and the like in the same pass.

use crate::lang::{Diagnostic, Expr, Op, Span, Workflow};

/// With more errors than this, nobody waits for further ones or reads their suggestions.
pub const MOST_MISTAKES: usize = 50;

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
