//! `match`, `if let` and `while let`, which become `if`s.
//!
//! ```text
//! match e { Some(x) if x > 0 => x, _ => 0 }
//!     →    { let v = e; if tag(v) == 1 && { let x = v.Some.0; x > 0 } { let x = v.Some.0; x } else { 0 } }
//! ```

use super::Checker;
use super::finish::Obligation;
use crate::check::coverage::Pat;
use crate::check::errors::PatternError;
use crate::check::infer::{Head, Ty};
use crate::check::tree::{ExprId, Kind, LocalId, Pattern};
use crate::diagnostic::{OrBug, Span};
use crate::syntax::ast;
use crate::types::Scalar;
use crate::types::arithmetic::Compare;

/// The most ways in which one arm may bind its variables. A guard's own arms count once for each.
pub const MAX_ALTERNATIVES: usize = 256;

/// An arm without its body.
pub(super) struct ArmHead {
    pub pat: Pat,
    /// Whether the arm is taken. `None` if it always is.
    pub test: Option<ExprId>,
    /// What binds its variables, ahead of its body.
    pub binding: ExprId,
}

impl Checker<'_> {
    /// The place that holds the value which is matched. `statements` gets what evaluates it.
    pub(super) fn subject(&mut self, written: &ast::Expr, statements: &mut Vec<ExprId>) -> ExprId {
        let value = self.unborrowed(written);
        self.kept(value, statements)
    }

    /// Declares the variables of an arm, and checks its guard. The caller leaves their scope after the body.
    pub(super) fn arm_head(
        &mut self,
        (pattern, guard): (&ast::Pattern, Option<&ast::Expr>),
        subject: ExprId,
        statements: &mut Vec<ExprId>,
    ) -> ArmHead {
        let (errors, span) = (self.program.errors.len(), self.span(subject));
        let pat = self.refutable(pattern, &self.ty(subject));
        self.require_reading(&pat.bindings());
        let ways = self.ways(&pat, errors, pattern.span);
        let Some(guard) = guard else {
            let test = if self.program.errors.len() > errors { None } else { self.fits(&pat, subject) };
            return ArmHead { test, binding: self.bind_first_that_fits(&ways, subject), pat };
        };
        let outer = self.draft.repeats;
        self.draft.repeats = (outer + 1) * ways.len() - 1;
        let guard = self.expr_of(guard, &Ty::bool());
        self.draft.repeats = outer;
        let mut passes = Vec::new();
        for way in &ways {
            let (fits, binding) = (self.fits(way, subject), self.bind_way(way, subject));
            let guarded = self.add_block(vec![binding], guard, 0..0);
            passes.extend(self.all_of([fits, Some(guarded)]));
        }
        if let [only] = passes[..] {
            return ArmHead { test: Some(only), binding: self.bind_way(&ways[0], subject), pat };
        }
        // The guard is tried for each way in turn, and the number of the one that passes is kept for the body.
        let which = self.hidden_local(Ty::i64(), span);
        let numbers: Vec<ExprId> =
            (0..=ways.len()).map(|it| self.add(Kind::Scalar(it as u64), Ty::i64(), span)).collect();
        statements.push(self.add(Kind::Let(Pattern::Bind(which), numbers[0]), Ty::unit(), span));
        let (which, value) = (self.read_local(which, span), self.first_of(&passes, &numbers));
        let choose = self.add(Kind::Assign { target: which, op: None, value }, Ty::unit(), span);
        let mut is_number: Vec<ExprId> = numbers.iter().map(|it| self.compared(Compare::Eq, which, *it)).collect();
        is_number.pop();
        let any = self.compared(Compare::Lt, which, numbers[ways.len()]);
        ArmHead {
            test: Some(self.add_block(vec![choose], any, 0..0)),
            binding: self.bind_one_of(&ways, &is_number, subject),
            pat,
        }
    }

    /// The ways in which `pat` binds its variables, each with no choice left in it. After an error, one that does nothing.
    pub(super) fn ways(&mut self, pat: &Pat, earlier_errors: usize, span: Span) -> Vec<Pat> {
        if pat.alternatives().saturating_mul(self.draft.repeats + 1) > MAX_ALTERNATIVES {
            self.report(PatternError::TooManyAlternatives.at(span));
        }
        if self.program.errors.len() > earlier_errors { vec![Pat::Any(None)] } else { pat.expanded() }
    }

    fn compared(&mut self, op: Compare, left: ExprId, right: ExprId) -> ExprId {
        self.add(Kind::Compare(op, left, right), Ty::bool(), self.span(left))
    }

    fn all_of(&mut self, tests: impl IntoIterator<Item = Option<ExprId>>) -> Option<ExprId> {
        tests.into_iter().flatten().reduce(|a, b| self.decided(a, b, false, self.span(a)))
    }

    /// The value for the first test that passes, or else the last value.
    fn first_of(&mut self, tests: &[ExprId], values: &[ExprId]) -> ExprId {
        let (last, others) = values.split_last().or_bug("there is nothing to choose from");
        tests.iter().zip(others).rfold(*last, |otherwise, (test, value)| {
            self.add(Kind::If(*test, *value, Some(otherwise)), self.ty(*last), self.span(*test))
        })
    }

    /// Whether the value at `place` fits. `None` if every value does.
    fn fits(&mut self, pat: &Pat, place: ExprId) -> Option<ExprId> {
        let (ty, span) = (self.ty(place), self.span(place));
        match pat {
            Pat::Any(_) => None,
            Pat::Value(value) => Some(self.compared(Compare::Eq, place, *value)),
            Pat::Range { start, end, inclusive, .. } => {
                let above = start.map(|start| self.compared(Compare::Ge, place, start));
                let below =
                    end.map(|end| self.compared(if *inclusive { Compare::Le } else { Compare::Lt }, place, end));
                self.all_of([above, below])
            }
            Pat::Parts(tag, parts) => {
                let mut tests = vec![tag.map(|tag| {
                    let (found, wanted) =
                        (self.add(Kind::Tag(place), Ty::scalar(Scalar::U8), span), self.tag_number(tag, span));
                    self.compared(Compare::Eq, found, wanted)
                })];
                let is_sound = !self.is_poisoned(&ty);
                for (number, part) in parts.iter().filter(|(_, part)| is_sound && part.tests()) {
                    let inner = self.part_of(place, *number, span);
                    tests.push(self.fits(part, inner));
                }
                self.all_of(tests)
            }
            Pat::Or(all) => {
                let tests: Option<Vec<ExprId>> = all.iter().map(|pat| self.fits(pat, place)).collect();
                tests?.into_iter().reduce(|a, b| self.decided(a, b, true, span))
            }
        }
    }

    fn bind_way(&mut self, way: &Pat, subject: ExprId) -> ExprId {
        self.add(Kind::Let(way.bindings(), subject), Ty::unit(), self.span(subject))
    }

    pub(super) fn bind_first_that_fits(&mut self, ways: &[Pat], subject: ExprId) -> ExprId {
        let always = self.add(Kind::Scalar(1), Ty::bool(), self.span(subject));
        let tests: Vec<ExprId> =
            ways[..ways.len() - 1].iter().map(|way| self.fits(way, subject).unwrap_or(always)).collect();
        self.bind_one_of(ways, &tests, subject)
    }

    /// `let (x, y) = if test { let WAY = subject; (x, y) } else …`
    fn bind_one_of(&mut self, ways: &[Pat], tests: &[ExprId], subject: ExprId) -> ExprId {
        if let [only] = ways {
            return self.bind_way(only, subject);
        }
        let (span, mut locals) = (self.span(subject), Vec::<LocalId>::new());
        ways[0].bindings().each_local(&mut |local| locals.push(local));
        let parts: Vec<ExprId> = locals.iter().map(|local| self.read_local(*local, span)).collect();
        let ty = Ty::Of(Head::Tuple, parts.iter().map(|part| self.ty(*part)).collect());
        let all = self.aggregate(parts, ty, span);
        let value = |way: &Pat| {
            let binding = self.bind_way(way, subject);
            self.add_block(vec![binding], all, 0..0)
        };
        let values: Vec<ExprId> = ways.iter().map(value).collect();
        let (pattern, value) = (locals.into_iter().map(Pattern::Bind).enumerate(), self.first_of(tests, &values));
        self.add(Kind::Let(Pattern::Parts(pattern.collect()), value), Ty::unit(), span)
    }

    pub(super) fn match_expr(&mut self, value: &ast::Expr, arms: &[ast::Arm], span: Span) -> ExprId {
        let (first_local, mut statements) = (self.draft.locals.len(), Vec::new());
        let subject = self.subject(value, &mut statements);
        let (mut heads, mut bodies, mut is_sound) = (Vec::new(), Vec::new(), true);
        for arm in arms {
            let (mark, errors) = (self.scopes.mark(), self.program.errors.len());
            heads.push(self.arm_head((&arm.pattern, arm.guard.as_ref()), subject, &mut statements));
            is_sound &= self.program.errors.len() == errors;
            bodies.push(self.expr(&arm.body));
            self.scopes.leave(mark);
        }
        if is_sound {
            let unguarded = heads.iter().zip(arms).filter(|(_, arm)| arm.guard.is_none());
            let rows = unguarded.map(|(head, _)| head.pat.clone()).collect();
            self.defer(subject, Obligation::Covered { rows, by_match: true });
        }
        let ty = self.common_type(&mut bodies);
        let mut rest = None;
        for ((head, body), arm) in heads.iter().zip(bodies).zip(arms).rev() {
            let body = self.add_block(vec![head.binding], body, 0..0);
            rest = Some(match (head.test, rest) {
                (None, _) => body,
                (Some(test), Some(_)) => self.add(Kind::If(test, body, rest), ty.clone(), span),
                // No value comes this far, as the arms cover them all.
                (Some(_), None) if arm.guard.is_some() => continue,
                // This one takes all that is left, and its test is only for the tags that it checks.
                (Some(test), None) => self.add_block(vec![test], body, 0..0),
            });
        }
        let (value, locals) = (rest, if ty.is_borrow() { 0..0 } else { self.locals_since(first_local) });
        self.add(Kind::Block { statements, value, locals }, ty, span)
    }
}
